package main

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// missChanges changes pods between leave and comeBack, and checks that the mirror catches up.
func missChanges(r *rig, leave, comeBack func()) {
	for _, name := range []string{"kept", "changed", "deleted", "replaced"} {
		r.create(name)
	}
	r.start().expectCalls("create kept", "create changed", "create deleted", "create replaced")
	leave()
	r.patch("changed", newImage)
	r.ForceDelete("deleted")
	r.ForceDelete("replaced")
	successor := r.create("replaced")
	r.edit("replaced", exit)
	comeBack()

	r.expectCalls("update changed", "delete deleted", "delete replaced", "create replaced")
	r.awaitHeld(successor)
	if r.inFolder("deleted") != nil || r.FindPod("replaced").ResourceVersion != successor.ResourceVersion {
		r.T.Error("a pod that has gone has left its file or its status behind")
	}
}

func TestPodsDeletedOrReplacedWhileTheProgramWasDownAreCleanedUp(t *testing.T) {
	r := newRig(t)
	missChanges(r, func() { r.Stop() }, func() { r.start() })
}

func TestPodsDeletedOrReplacedDuringAnOutageAreCleanedUp(t *testing.T) {
	for name, expired := range map[string]bool{"the watch resumes": false, "the cursor has expired": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var link flakyLink
			r.onRequest = link.roundTrip
			missChanges(r, link.cut, func() { link.mend(expired) })
		})
	}
}

// A flakyLink stands between the mirror and the server.
type flakyLink struct {
	mu            sync.Mutex
	down, expired bool
	cancels       []context.CancelFunc
}

func (l *flakyLink) roundTrip(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.down:
		return nil, errInjected
	case l.expired && req.URL.Query().Has("watch"):
		l.expired = false
		return &http.Response{
			StatusCode: http.StatusGone, Request: req, Header: http.Header{"Content-Type": {"application/json"}},
			Body: io.NopCloser(strings.NewReader(`{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`)),
		}, nil
	}
	ctx, cancel := context.WithCancel(req.Context())
	l.cancels = append(l.cancels, cancel)
	return next.RoundTrip(req.WithContext(ctx))
}

func (l *flakyLink) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	for _, cancel := range l.cancels {
		cancel()
	}
}

func (l *flakyLink) mend(expired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down, l.expired = false, expired
}
