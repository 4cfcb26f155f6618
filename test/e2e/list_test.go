package e2e_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
)

func TestAListThatIsCutEmitsNothingAndStartsAgain(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"ended between frames":  {Effect: kubetest.End},
		"ended inside a frame":  {Effect: kubetest.End, MidFrame: true},
		"broken between frames": {Effect: kubetest.Abort},
		"broken inside a frame": {Effect: kubetest.Abort, MidFrame: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				s.put("d", "c", "b", "a")
				fault.After = 2
				lift := s.Inject(fault)
				r := s.follow()
				equal(t, "the cursor of an unfinished list", r.expect("stale")[0].Cursor, "")
				r.quietFor(3 * time.Minute)
				equal(t, "watches from an item's version", s.count(isPlainWatch), 0)

				s.remove("a") // it was in every unfinished list
				lift()
				events := r.expect("added b, added c, added d, synced (listed)")
				equal(t, "the cursor", events[0].Cursor, s.Version())
			})
		})
	}
}

func TestARelistThatIsCutDeletesNothing(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		r := s.synced()
		s.Expire()
		lift := s.Inject(kubetest.Fault{Effect: kubetest.End, After: 1, Scope: kubetest.NewRequests})
		s.Disconnect()
		r.expect("stale")
		r.quietFor(5 * time.Minute)
		lift()
		r.expect("synced (listed)")
	})
}

func TestAWatchThatIsCutInsideAFrameLosesNothing(t *testing.T) {
	for name, effect := range map[string]kubetest.Effect{"ended": kubetest.End, "broken": kubetest.Abort} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				s.Inject(kubetest.Fault{Effect: effect, After: 1, MidFrame: true, Scope: kubetest.OpenRequests})
				s.put("c", "d", "e")
				equal(t, "events", spell(r.during(time.Minute)), "added c, stale, added d, added e, synced (resumed)")
			})
		})
	}
}

func TestAListFinishesThoughEveryContinueTokenExpires(t *testing.T) {
	const pods = 501
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsOff}, func(t *testing.T, s *simulation) {
		for i := range pods {
			s.put(fmt.Sprint("p", i))
		}
		continues := func(req kubetest.Request) bool { return req.Query.Has("continue") }
		s.Inject(kubetest.Fault{Code: http.StatusGone, Match: continues})
		r := s.follow()
		equal(t, "events", len(r.during(time.Second)), pods+1)
		equal(t, "pods", len(r.view), pods)
		equal(t, "the last event", r.last, stream.Synced)
		equal(t, "tokens tried", s.count(continues), 1)
	})
}

func TestStreamingListsThatDoNotWorkAreGivenUpForGood(t *testing.T) {
	for name, c := range map[string]struct {
		support kubetest.StreamingLists
		limit   time.Duration
	}{
		"turned off":          {kubetest.StreamingListsOff, 0},
		"etcd is too old":     {kubetest.StreamingListsFail, 0},
		"no closing bookmark": {kubetest.StreamingListsUnfinished, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{StreamingLists: c.support}, func(t *testing.T, s *simulation) {
				s.put("a")
				r := s.follow()
				r.expectWithin(c.limit, "added a, synced (listed)")
				s.put("b")
				r.expect("added b")

				s.Expire()
				s.Disconnect()
				r.expectWithin(2*time.Second, "stale, synced (listed)")
				equal(t, "streaming lists", s.count(isStreamingList), 1)
			})
		})
	}
}

func TestChangesDoNotHideAMissingClosingBookmark(t *testing.T) {
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsUnfinished}, func(_ *testing.T, s *simulation) {
		s.put("a", "b")
		r := s.follow()
		r.quietFor(2 * time.Second)
		s.remove("a")
		r.expectWithin(time.Second, "added b, synced (listed)")
	})
}

func TestAProxyThatHoldsAStreamingListBackIsWorkedAround(t *testing.T) {
	for name, effect := range map[string]kubetest.Effect{"the body": kubetest.Stall, "the headers": kubetest.Hang} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
				s.put("a")
				s.Inject(kubetest.Fault{Effect: effect, Match: isStreamingList})
				s.follow().expectWithin(5*time.Second, "added a, synced (listed)")
			})
		})
	}
}
