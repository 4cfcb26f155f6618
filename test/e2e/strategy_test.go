package e2e_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
)

func TestACursorThatIsRefusedInAnyFormGivesWayToAList(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"an empty 200":      {Effect: kubetest.End},
		"an ERROR with 500": {Effect: kubetest.ErrorEvent},
		"a reset":           {Effect: kubetest.Abort},
		"500":               {Code: http.StatusInternalServerError},
		"503":               {Code: http.StatusServiceUnavailable},
		"400":               {Code: http.StatusBadRequest},
		"418":               {Code: http.StatusTeapot},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(_ *testing.T, s *simulation) {
				r := s.synced()
				cursor := s.Version()
				fault.Match = func(req kubetest.Request) bool { return req.Query.Get("resourceVersion") == cursor }
				s.Inject(fault)
				s.Disconnect()
				s.remove("a")
				r.expectWithin(5*time.Second, "stale, deleted a (missed), synced (listed)")
				r.quietFor(5 * time.Minute)
			})
		})
	}
}

func TestACursorThatIsRefusedLateGivesWayToAList(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		for range 3 {
			s.Inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Scope: kubetest.OpenRequests})
			r.during(2 * time.Second)
		}
		r.during(2 * time.Second)
		equal(t, "lists", s.count(isList), 2)
		equal(t, "the last event", r.last, stream.Synced)
	})
}

func TestAnOverloadedServerIsNotAskedToList(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"429":               {Code: http.StatusTooManyRequests},
		"429 for watches":   {Code: http.StatusTooManyRequests, Verb: kubetest.Watch},
		"503":               {Code: http.StatusServiceUnavailable},
		"500 with a wait":   {RetryAfter: time.Second, Verb: kubetest.Watch},
		"500 for all verbs": {},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				lift := s.Inject(fault)
				s.Disconnect()
				equal(t, "events", spell(r.during(5*time.Minute)), "stale")
				lift()
				r.expect("synced (resumed)")
				equal(t, "lists", s.count(isList), 1)
			})
		})
	}
}

func TestAConnectionThatOnlyGivesErrorsIsLeft(t *testing.T) {
	for _, code := range []int{http.StatusInternalServerError, http.StatusForbidden, http.StatusGone, http.StatusTooManyRequests} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
				r := s.synced()
				s.Inject(kubetest.Fault{Code: code, Scope: kubetest.OpenConnections})
				s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
				s.put("c")
				equal(t, "changes", spell(changes(r.during(30*time.Second))), "added c")
			})
		})
	}
}

func TestAnExpiredCursorIsNoReasonToLeaveAGoodConnection(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		dials := countDials(s.cfg)
		r := s.synced()
		s.Inject(kubetest.Fault{Effect: kubetest.ErrorEvent, Code: http.StatusGone, Scope: kubetest.OpenRequests})
		r.expect("stale, synced (listed)")
		equal(s.t, "connections", dials.Load(), 1)
	})
}

func TestAProxysReadTimeoutIsNotStale(t *testing.T) {
	for name, interval := range map[string]time.Duration{"late bookmarks": 61 * time.Second, "no bookmarks": -1} {
		for _, http1 := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				simulate(t, kubetest.Options{BookmarkInterval: interval, HTTP1: http1}, func(t *testing.T, s *simulation) {
					s.Inject(kubetest.Fault{Effect: kubetest.CutIdle, Duration: time.Minute})
					r := s.synced()
					r.quietFor(3 * time.Hour)
					s.put("c")
					r.expectWithin(0, "added c")
					equal(t, "lists", s.count(isList), 1)
				})
			})
		}
	}
}

func TestAnUnusualReadTimeoutIsLearned(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.Inject(kubetest.Fault{Effect: kubetest.CutIdle, Duration: 30 * time.Second})
		r := s.synced()
		r.during(50 * time.Minute)
		equal(t, "Stale events", len(r.stales), 2)
	})
}

func TestEachWatchThatAProxyCutsIsResumedWithinASecond(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		r := s.synced()
		s.Inject(kubetest.Fault{Effect: kubetest.CutAfter, Duration: 4 * time.Second})
		for range 20 {
			r.expect("stale")
			r.expectWithin(time.Second, "synced (resumed)")
		}
	})
}

func TestAQuietWatchThatOutlivesCompactionListsWithoutStale(t *testing.T) {
	simulate(t, kubetest.Options{BookmarkInterval: -1}, func(t *testing.T, s *simulation) {
		r := s.synced()
		for range 5 {
			s.Compact()
			equal(t, "events", spell(r.during(5*time.Minute)), "synced (listed)")
		}
		s.put("c")
		r.expectWithin(time.Second, "added c")
	})
}

func TestChangesComeThroughAProxyThatBuffersAsNginxDoes(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.Inject(kubetest.Fault{Effect: kubetest.CutIdle, Duration: time.Minute})
		lift := s.Inject(kubetest.Fault{Effect: kubetest.Buffer})
		s.put("a")
		r := s.follow()
		r.expectWithin(7*time.Second, "added a, synced (listed)")
		for i := range 5 {
			s.put(fmt.Sprint("p", i))
			r.expectWithin(9*time.Second, fmt.Sprint("added p", i))
			r.quietFor(3 * time.Minute)
		}

		lift()
		r.quietFor(time.Minute)
		before := s.count(isWatch)
		r.quietFor(10 * time.Minute)
		if watches := s.count(isWatch) - before; watches > 14 {
			t.Errorf("%d watches in the ten minutes after the proxy stopped buffering", watches)
		}
	})
}
