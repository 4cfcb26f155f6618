package e2e_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
)

func TestSilenceDuringTheFirstListIsReportedAndEscaped(t *testing.T) {
	for name, fault := range map[string]kubetest.Fault{
		"before the headers": {Effect: kubetest.Hang},
		"after the headers":  {Effect: kubetest.Stall},
		"between items":      {Effect: kubetest.Stall, After: 1},
		"inside an item":     {Effect: kubetest.Stall, After: 1, MidFrame: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulateAll(t, func(t *testing.T, s *simulation) {
				s.put("a", "b")
				lift := s.Inject(fault)
				r := s.follow()
				// A streaming list gives way after 5 s, and the bytes of the paged list start the timer again.
				errorMentions(t, r.expectWithin(85*time.Second, "stale")[0].Err, "pods in default", "silent for 1m20s")
				lift()
				r.expectWithin(3*time.Second, "added a, added b, synced (listed)")
			})
		})
	}
}

func TestASilentWatchIsResumedOnANewConnection(t *testing.T) {
	for name, silence := range map[string]func(*simulation){
		"pings answered":   func(s *simulation) { s.Inject(kubetest.Fault{Effect: kubetest.Stall, Scope: kubetest.OpenConnections}) },
		"pings unanswered": func(s *simulation) { s.BlackHole() },
	} {
		for timeout, limit := range map[time.Duration]time.Duration{0: 90 * time.Second, 5 * time.Second: 6 * time.Second} {
			t.Run(fmt.Sprint(name, " ", timeout), func(t *testing.T) {
				simulateAll(t, func(t *testing.T, s *simulation) {
					r := s.synced(podOptions{StallTimeout: timeout})
					silence(s)
					s.put("c")
					r.expectWithin(limit, "stale, added c, synced (resumed)")
					r.quietFor(5 * time.Minute)
					equal(t, "lists", s.count(isList), 1)
				})
			})
		}
	}
}

func TestPingsFindADeadHTTP2ConnectionWithin30Seconds(t *testing.T) {
	simulate(t, kubetest.Options{}, func(_ *testing.T, s *simulation) {
		r := s.synced()
		s.put("c")
		r.expect("added c")
		s.BlackHole()
		s.put("d")
		r.expectWithin(30*time.Second, "stale, added d, synced (resumed)")
	})
}

func TestARenewalThatGetsNoHeadersIsReplaced(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		s.Inject(kubetest.Fault{Effect: kubetest.Hang, Scope: kubetest.OpenConnections})
		s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
		s.put("c")
		equal(t, "changes", spell(changes(r.during(90*time.Second))), "added c")
		equal(t, "healthy", r.Stats().Health.OK(), true)
	})
}

func TestAQuietServerIsNotStale(t *testing.T) {
	const minutes = 6 * 60
	for name, opts := range map[string]kubetest.Options{
		"bookmarks":           {},
		"no bookmarks":        {BookmarkInterval: -1},
		"no bookmarks, HTTP1": {BookmarkInterval: -1, HTTP1: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, opts, func(t *testing.T, s *simulation) {
				r := s.synced()
				r.quietFor(minutes * time.Minute)
				equal(t, "lists", s.count(isList), 1)
				if watches, checks := s.count(isWatch), s.count(isHead); watches > minutes || checks > minutes*55/100 {
					t.Errorf("%d watches and %d health checks in %d minutes", watches, checks, minutes)
				}
				s.put("c")
				r.expectWithin(0, "added c")
			})
		})
	}
}

func TestAShortConfigTimeoutDoesNotCutHealthyWatches(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.cfg.Timeout = time.Second
		r := s.synced()
		r.quietFor(10 * time.Minute)
		if watches := s.count(isPlainWatch); watches > 11 {
			t.Errorf("%d watches in ten minutes", watches)
		}
	})
}

func TestAWatchThatTheServerEndsEarlyIsNoNews(t *testing.T) {
	simulateAll(t, func(_ *testing.T, s *simulation) {
		r := s.synced()
		for i := range 5 {
			s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
			s.put(fmt.Sprint("p", i))
			r.expectWithin(time.Second, fmt.Sprint("added p", i))
			r.quietFor(10 * time.Second)
		}
	})
}

func TestASlowReaderIsNotMistakenForASilentServer(t *testing.T) {
	const pods = 1000 // more than the stages buffer
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		for i := range pods {
			s.put(fmt.Sprint("p", i))
		}
		time.Sleep(time.Hour)
		equal(t, "events", len(r.during(5*time.Minute)), pods)
		equal(t, "pods", len(r.view), pods+2)
		equal(t, "reasons for Stale", fmt.Sprint(r.stales), "[]")
	})
}
