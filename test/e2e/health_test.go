package e2e_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

func isHead(req kubetest.Request) bool { return req.Verb == kubetest.List && !isPage(req) }

func TestAReplicaThatLostItsStoreIsFoundAndLeft(t *testing.T) {
	for _, healthyFor := range []time.Duration{0, 111 * time.Second, 23 * time.Minute} {
		t.Run(healthyFor.String(), func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				r := s.synced()
				r.quietFor(healthyFor)
				s.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Scope: kubetest.OpenConnections})
				s.put("c")
				reason := r.expectWithin(150*time.Second, "stale")[0].Err
				if s.http1 {
					errorMentions(t, reason, "has been silent") // a probe on another connection may find it first
				} else {
					errorMentions(t, reason, "consistent read")
				}
				r.expectWithin(2*time.Second, "added c, synced (resumed)")
			})
		})
	}
}

func TestAStreamThatMeetsTheBrokenReplicaAgainLeavesItSoon(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		r := s.synced()
		s.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Scope: kubetest.OpenConnections})
		s.put("c")
		r.expect("stale")
		s.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Scope: kubetest.NewRequests, Times: 2})
		r.expectWithin(30*time.Second, "added c, synced (resumed)")
	})
}

// A change is no proof that the view is recent, since it may have been on its way for minutes.
func TestAStreamWithChangesMakesNoMoreHealthChecksThanAQuietOne(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		r := s.synced()
		for i := range 30 {
			s.put(fmt.Sprint("p", i))
			r.during(time.Minute)
		}
		if checks := s.count(isHead); checks > 1+30/2 {
			t.Errorf("%d health checks in 30 minutes", checks)
		}
	})
}

func TestAHealthCheckThatIsRefusedDoesNotEndAWatchThatWorks(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"list is forbidden": {Code: http.StatusForbidden, Verb: kubetest.List},
		"one 429":           {Code: http.StatusTooManyRequests, Verb: kubetest.List, Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
				r := s.synced()
				s.Inject(fault)
				r.quietFor(time.Hour)
			})
		})
	}
}

func TestTheHealthCheckReadsOneKey(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		pods := read(t, kubestream.ReadyPods(t.Context(), s.cfg, kube.Query{}))
		nodes := read(t, kubestream.Watch[struct{}](t.Context(), s.cfg, kube.Resource{Version: "v1", Name: "nodes"}, kube.Query{}))
		pods.expect("synced (listed)")
		nodes.expect("synced (listed)")
		for range 3 {
			s.Disconnect()
			pods.expect("stale, synced (resumed)")
			nodes.expect("stale, synced (resumed)")
		}
		named := func(req kubetest.Request) bool {
			return isHead(req) && req.Code == http.StatusOK && req.Query.Get("fieldSelector") == "metadata.name=kubestream-no-such-object" &&
				(req.Namespace != "") == (req.Resource == "pods")
		}
		equal(t, "checks that name one key", s.count(named), 2*(1+3))
		equal(t, "checks, with one that found that nodes have no namespace", s.count(isHead), 2*(1+3)+1)
	})
}

func TestQuietWatchesShareTheirHealthCheckAndAreRarelyRenewed(t *testing.T) {
	const streams, minutes = 20, 120
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		var readers []*reader[pod.Summary]
		for i := range streams {
			readers = append(readers, read(t, kubestream.ReadyPods(t.Context(), s.cfg, kube.Query{Namespace: fmt.Sprint("n", i)})))
			readers[i].expect("synced (listed)")
			time.Sleep(7 * time.Second)
		}
		before := s.count(isAny)
		readers[0].quietFor(minutes * time.Minute)
		if rate := float64(s.count(isAny)-before) / streams / minutes; rate > 0.3 {
			t.Errorf("%.2f requests for each watch and minute", rate)
		}

		s.Inject(kubetest.Fault{Effect: kubetest.Stall, Scope: kubetest.OpenConnections})
		stalledAt := time.Now()
		for i := range readers {
			p := readyPod("a", "10.0.0.1")
			p.Namespace = fmt.Sprint("n", i)
			must.Get(s.Put(p))
		}
		for _, r := range readers {
			equal(t, "changes after a stall", spell(r.changesUntil(0)), "added a")
		}
		equal(t, "within 90 s", time.Since(stalledAt) <= 90*time.Second, true)
	})
}

// A server sends bookmarks only once its version has passed the one that the watch started from.
func TestBookmarksThatStopAreNoStall(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		r := s.synced()
		r.quietFor(time.Hour)
		s.Inject(kubetest.Fault{Effect: kubetest.Lag, Behind: 1, Scope: kubetest.NewRequests})
		r.quietFor(time.Hour)
	})
}
