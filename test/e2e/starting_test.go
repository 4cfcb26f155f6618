package e2e_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestARefusalFromAServerThatIsBootingIsNotFinal(t *testing.T) {
	for _, boot := range []time.Duration{time.Millisecond, 2 * time.Second, 45 * time.Second} {
		t.Run(boot.String(), func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				s.put("a")
				time.AfterFunc(boot, s.Inject(kubetest.Fault{Effect: kubetest.Boot}))
				events := s.follow().expectWithin(boot+8*time.Second, "stale, added a, synced (listed)")
				errorMentions(t, events[0].Err, "still starting", "forbidden")
			})
		})
	}
}

func TestATrueRefusalEndsTheStreamWithinFiveSeconds(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"a ready server":             {Code: http.StatusForbidden},
		"a proxy that hides /readyz": {Code: http.StatusForbidden, Match: isAny},
		"a wrong token":              {Code: http.StatusUnauthorized, Match: isAny},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				s.Inject(fault)
				start := time.Now()
				err := s.follow().failure("watch pods in default")
				equal(t, "the error's kind", apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err), true)
				equal(t, "within 5 s", time.Since(start) <= 5*time.Second, true)
			})
		})
	}
}

func TestAServerThatNeverFinishesStartingDoesNotHideARefusalForEver(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		s.Inject(kubetest.Fault{Effect: kubetest.Boot})
		r := s.follow()
		start := time.Now()
		for ev := range r.Events() {
			equal(t, "the event", ev.String(), "stale")
		}
		equal(t, "IsForbidden", apierrors.IsForbidden(r.Err()), true)
		equal(t, "within two minutes", time.Since(start) < 2*time.Minute, true)
	})
}

func TestABriefRefusalIsRiddenOutWhereTheServerCannotBeAsked(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		s.put("a")
		time.AfterFunc(2*time.Second, s.Inject(kubetest.Fault{Effect: kubetest.Boot}))
		backend := kube.Typed[*corev1.Pod](must.Get(corev1client.NewForConfig(s.cfg)).Pods("default"), kube.Query{})
		read(t, kubestream.Pipeline(backend).Start(t.Context())).expectWithin(3*time.Second, "added a, synced (listed)")
	})
}

func TestAProxyThatRefusesOnlyStreamingListsIsWorkedAround(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		s.put("a")
		s.Inject(kubetest.Fault{Code: http.StatusForbidden, Match: isStreamingList})
		s.follow().expectWithin(0, "added a, synced (listed)")
	})
}

func TestTheFirst429OfANewCRDIsRetriedQuietly(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		s.put("a")
		s.Inject(kubetest.Fault{Code: http.StatusTooManyRequests, RetryAfter: time.Second, Verb: kubetest.Watch, Times: 1})
		s.follow().expectWithin(2*time.Second, "added a, synced (listed)")
	})
}

func TestThrottlingThatLastsAtTheStartIsReported(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		s.Inject(kubetest.Fault{Code: http.StatusTooManyRequests, RetryAfter: time.Second})
		s.follow().expectWithin(5*time.Second, "stale")
	})
}

func TestAProxyThatHoldsHeadersDoesNotHoldUpTheSync(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("a")
		s.Inject(kubetest.Fault{Effect: kubetest.HoldHeaders})
		r := s.follow()
		r.expectWithin(2*time.Second, "added a, synced (listed)")
		r.quietFor(10 * time.Minute)
		s.put("b")
		r.expectWithin(0, "added b")
		s.Disconnect()
		r.during(3 * time.Second) // behind such a proxy, the cut of an old watch need not be Stale
		equal(t, "healthy", r.Stats().Health.OK(), true)
		s.put("c")
		r.expectWithin(0, "added c")
	})
}

func TestLaterStreamsDoNotWaitForAStreamingListThatNeverEnded(t *testing.T) {
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsUnfinished}, func(t *testing.T, s *simulation) {
		s.put("a")
		first := s.follow()
		first.expectWithin(5*time.Second, "added a, synced (listed)")
		first.Close()
		s.follow().expectWithin(0, "added a, synced (listed)")
		equal(t, "streaming lists", s.count(isStreamingList), 1)
	})
}

func TestAStreamingListThatKeepsFailingGivesWayToAPagedOne(t *testing.T) {
	for name, c := range map[string]struct {
		support  kubetest.StreamingLists
		want     string
		attempts int
	}{
		"the cache lags":    {kubetest.StreamingListsLag, "stale, added a, synced (listed)", 2},
		"it has no version": {kubetest.StreamingListsEmpty, "added a, synced (listed)", 1},
		"endless bookmarks": {kubetest.StreamingListsEndless, "added a, synced (listed)", 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{StreamingLists: c.support}, func(t *testing.T, s *simulation) {
				s.put("a")
				r := s.follow()
				r.expectWithin(10*time.Second, c.want)
				equal(t, "streaming lists", s.count(isStreamingList), c.attempts)
				equal(t, "at most one Stale", len(r.stales) <= 1, true)
			})
		})
	}
}

func TestContinueTokensThatGoRoundGiveWayToOneResponse(t *testing.T) {
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsOff}, func(t *testing.T, s *simulation) {
		const pods = 501
		for i := range pods {
			s.put(fmt.Sprint("p", i))
		}
		s.Inject(kubetest.Fault{Effect: kubetest.LoopPages})
		r := s.follow()
		errorMentions(t, r.expect("stale")[0].Err, "same continue token")
		r.during(2 * time.Second)
		equal(t, "pods", len(r.view), pods)
		equal(t, "pages", s.count(isPage), 4)
	})
}

// slowLink gives the server some pods of the given size, and 60 KB a second to send them.
func (s *simulation) slowLink(pods, size int) {
	for i := range pods {
		p := readyPod(fmt.Sprint("p", i), "10.0.0.1")
		p.Annotations = map[string]string{"padding": fmt.Sprintf("%0*d", size, 0)}
		must.Get(s.Put(p))
	}
	s.Inject(kubetest.Fault{Effect: kubetest.Slow, BytesPerSecond: 60_000})
}

func TestTheBytesOfALargeObjectAreSignsOfLife(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		s.slowLink(1, 900_000)
		r := s.follow(podOptions{StallTimeout: 10 * time.Second})
		r.expectWithin(16*time.Second, "added p0, synced (listed)")
		r.quietFor(time.Minute)
	})
}

func TestAListThatOutlastsAWatchFinishes(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		const pods = 20
		s.slowLink(pods, 300_000)
		r := s.follow()
		r.during(105 * time.Second)
		equal(t, "pods", len(r.view), pods)
		equal(t, "lists", s.count(isList), 1)
		equal(t, "reasons for Stale", len(r.stales), 0)
	})
}
