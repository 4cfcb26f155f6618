package e2e_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source/kubetest"
)

// If net/http sent each cut watch again, several cuts would look like one long silence.
func TestAReadTimeoutBeforeTheHeadersIsNotStale(t *testing.T) {
	for name, http1 := range map[string]bool{"HTTP1": true, "HTTP2": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{BookmarkInterval: 61 * time.Second, HTTP1: http1}, func(_ *testing.T, s *simulation) {
				r := s.synced()
				r.quietFor(3 * time.Minute) // the bookmarks show that nothing buffers
				s.Inject(kubetest.Fault{Effect: kubetest.HoldHeaders})
				s.Inject(kubetest.Fault{Effect: kubetest.CutIdle, Duration: time.Minute})
				r.quietFor(3 * time.Hour)
				s.put("c")
				r.expectWithin(0, "added c")
			})
		})
	}
}

func TestAReusedConnectionThatBreaksAtOnceIsNotStale(t *testing.T) {
	simulate(t, kubetest.Options{HTTP1: true}, func(t *testing.T, s *simulation) {
		r := s.synced()
		r.quietFor(10 * time.Second)
		s.Inject(kubetest.Fault{Effect: kubetest.HoldHeaders, Scope: kubetest.NewRequests, Verb: kubetest.Watch, Times: 1})
		s.Inject(kubetest.Fault{Effect: kubetest.Abort, Scope: kubetest.NewRequests, Verb: kubetest.Watch, Times: 1})
		s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
		r.quietFor(10 * time.Second)
		equal(t, "watches after the list's", s.count(isPlainWatch), 2)
		s.put("c")
		r.expectWithin(0, "added c")
	})
}

func TestASlowRedirectIsFollowed(t *testing.T) {
	simulate(t, kubetest.Options{StreamingLists: kubetest.StreamingListsOff}, func(_ *testing.T, s *simulation) {
		s.cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				if redirected := req.Response != nil; err != nil || redirected {
					return resp, err
				}
				time.Sleep(5 * time.Second)
				_ = resp.Body.Close()
				moved := http.Header{"Location": {req.URL.String()}}
				return &http.Response{StatusCode: http.StatusTemporaryRedirect, Header: moved, Body: http.NoBody, Request: req}, nil
			})
		})
		s.put("a")
		r := s.follow()
		r.expect("added a, synced (listed)")
		r.quietFor(10 * time.Minute)
		time.Sleep(5 * time.Second) // the wrapper may be asleep
	})
}

func TestASlowListIsSentAgainAtOnceIfItsConnectionBreaks(t *testing.T) {
	simulate(t, kubetest.Options{HTTP1: true, StreamingLists: kubetest.StreamingListsOff}, func(_ *testing.T, s *simulation) {
		s.put("a")
		s.Inject(kubetest.Fault{Effect: kubetest.Hang, Verb: kubetest.List, Times: 1})
		r := s.follow() // the list reuses the connection of the refused streaming list
		r.quietFor(10 * time.Second)
		s.Disconnect()
		r.expectWithin(0, "added a, synced (listed)")
	})
}
