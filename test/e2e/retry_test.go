package e2e_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// reachesTheCap checks that the last of some attempts were as far apart as the default policy allows.
func reachesTheCap(t *testing.T, attempts []time.Time) {
	t.Helper()
	if len(attempts) < 10 {
		t.Fatalf("only %d attempts", len(attempts))
	}
	for i := len(attempts) - 5; i < len(attempts); i++ {
		if gap := attempts[i].Sub(attempts[i-1]); gap < 30*time.Second || gap > 61*time.Second {
			t.Errorf("attempt %d came after %v, want 30 s to 1 min", i, gap)
		}
	}
}

func TestEndless410sLeadToPacedRelists(t *testing.T) {
	for name, effect := range map[string]kubetest.Effect{"status": kubetest.Refuse, "event": kubetest.ErrorEvent} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				lift := s.Inject(kubetest.Fault{Effect: effect, Code: http.StatusGone, Verb: kubetest.Watch})
				s.Disconnect()
				s.remove("a")
				events := r.during(10 * time.Minute)
				reachesTheCap(t, s.times(isList))

				lift()
				events = append(events, r.during(2*time.Minute)...)
				equal(t, "changes", spell(changes(events)), "deleted a (missed)")
				equal(t, "the last event", r.last, stream.Synced)
			})
		})
	}
}

func TestEachExpiryIsOneRelistOfTheDifference(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		for _, name := range []string{"c", "d", "e"} {
			s.Inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Code: http.StatusGone, Scope: kubetest.OpenRequests})
			s.put(name)
			events := r.expect("stale, added " + name + ", synced (listed)")
			equal(t, "the reason is a 410", apierrors.IsResourceExpired(events[0].Err), true)
		}
		equal(t, "lists", s.count(isList), 4)
	})
}

func TestTheDelayGrowsToItsCapWhileWatchesFail(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"closed at once and empty": {Effect: kubetest.End},
		"refused":                  {Code: http.StatusServiceUnavailable},
		"an error event":           {Effect: kubetest.ErrorEvent},
		"broken off":               {Effect: kubetest.Abort},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				fault.Verb = kubetest.Watch
				lift := s.Inject(fault)
				if fault.Effect == kubetest.Refuse { // which spares the open watch
					s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
				}
				equal(t, "changes", spell(changes(r.during(15*time.Minute))), "")
				reachesTheCap(t, s.times(isWatch))
				if lists := s.count(isList); lists < 2 || lists > s.count(isWatch)*2/3 {
					t.Errorf("%d lists among %d attempts", lists, s.count(isWatch))
				}

				lift()
				s.put("c")
				equal(t, "changes", spell(changes(r.during(61*time.Second))), "added c")
				equal(t, "healthy", r.Stats().Health.OK(), true)
			})
		})
	}
}

func TestOneReasonIsReportedOnceWhicheverRequestMeetsIt(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		s.Inject(kubetest.Fault{Code: http.StatusServiceUnavailable})
		r := s.follow()
		equal(t, "events", spell(r.during(10*time.Minute)), "stale")
		equal(t, "reasons", len(r.stales), 1)
	})
}

func TestFailuresWithHealthyHoursBetweenAreEachRetriedQuickly(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		r := s.synced()
		for range 20 {
			s.Inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Scope: kubetest.OpenRequests})
			r.expectWithin(4*time.Second, "stale, synced (resumed)")
			r.quietFor(time.Hour + time.Second/2) // which is never between two watches
		}
	})
}

func TestABriefSuccessDoesNotResetTheDelay(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		r := s.synced()
		var failures []time.Time
		for range 20 {
			s.Inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Scope: kubetest.OpenRequests})
			failures = append(failures, time.Now())
			r.expect("stale")
			ev, _ := r.take(time.After(patience))
			equal(t, "the event after Stale", ev.Type, stream.Synced)
		}
		reachesTheCap(t, failures)
	})
}

func TestClientsThatFailTogetherDoNotRetryTogether(t *testing.T) {
	const clients = 50 // package bench has a thousand
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		var readers []*reader[pod.Summary]
		for range clients {
			readers = append(readers, s.follow())
			readers[len(readers)-1].expect("synced (listed)")
		}
		time.Sleep(10 * time.Second)
		s.Disconnect()
		for _, r := range readers {
			r.expect("stale, synced (resumed)")
		}
		retries := s.times(isPlainWatch)
		equal(t, "retries", len(retries), clients)
		if spread := retries[clients-1].Sub(retries[0]); spread < 100*time.Millisecond || len(slices.Compact(retries)) < clients-1 {
			t.Errorf("the first retries were spread over only %v", spread)
		}
	})
}

func TestRetryAfterIsHonouredAndTheCursorIsKept(t *testing.T) {
	const asked = 100 * time.Second // more than the policy would ever wait
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		cursor, before := s.Version(), s.count(isAny)
		s.Inject(kubetest.Fault{Code: http.StatusTooManyRequests, RetryAfter: asked, Times: 3})
		s.Disconnect()
		s.put("c")
		equal(t, "events", spell(r.during(10*time.Minute)), "stale, added c, synced (resumed)")

		requests := s.Requests()[before:]
		for i, req := range requests[:3] {
			if gap := requests[i+1].Time.Sub(req.Time); gap < asked {
				t.Errorf("a retry came after %v, want at least %v", gap, asked)
			}
		}
		resumed := requests[slices.IndexFunc(requests, func(req kubetest.Request) bool { return isWatch(req) && req.Code == http.StatusOK })]
		equal(t, "the cursor", resumed.Query.Get("resourceVersion"), cursor)
		equal(t, "lists", s.count(isList), 1)
	})
}

func TestARestartGivesStaleAndThenOnlyTheDifference(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("same", "moved", "gone", "again")
		r := s.follow()
		r.expect("added again, added gone, added moved, added same, synced (listed)")
		s.Down()
		errorMentions(t, r.expect("stale")[0].Err, "watch pods in default")
		s.remove("gone")
		s.remove("again")
		s.put("again", "new")
		s.move("moved", "10.0.0.2")
		s.Expire()
		r.quietFor(time.Minute)

		must.OK(t, s.Up())
		events := r.expectWithin(30*time.Second, // the next retry, and then the client's turn to list
			"deleted again (replaced), deleted gone (missed), modified moved, added again, added new, synced (listed)")
		for _, ev := range events {
			equal(t, "the cursor of "+ev.String(), ev.Cursor, s.Version())
			equal(t, "Continues of "+ev.String(), ev.Continues, ev.Type != stream.Synced)
		}
	})
}

func TestAServerThatIsDownAtTheStartIsWaitedFor(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("a")
		s.Down()
		r := s.follow()
		equal(t, "events", spell(r.during(5*time.Minute)), "stale")
		equal(t, "reasons", len(r.stales), 1)
		must.OK(t, s.Up())
		r.expectWithin(8*time.Second, "added a, synced (listed)")
	})
}
