package kube

import (
	"time"

	"github.com/kubestream/kubestream/source"
)

// openWait is how long a stream waits for the headers of a watch before the watch counts as open.
const openWait = 1800 * time.Millisecond

// An opening is a watch request that runs in the background, because a proxy may hold
// the response's headers back until the first event.
type opening struct {
	done chan struct{} // closed once err is set
	err  error
}

func open(request func() error) *opening {
	o := &opening{done: make(chan struct{})}
	go func() {
		defer close(o.done)
		o.err = request()
	}()
	return o
}

func (o *opening) finished() bool {
	select {
	case <-o.done:
		return true
	default:
		return false
	}
}

func (o *opening) await() error {
	if !o.finished() { // which takes no lock
		<-o.done
	}
	return o.err
}

// awaitBriefly gives up waiting after openWait. Without a cursor it cannot, since a change before the watch is open would be lost.
func (o *opening) awaitBriefly(req source.WatchRequest) error {
	if req.Cursor != "" {
		select {
		case <-o.done:
		case <-time.After(openWait):
			return nil
		}
	}
	return o.await()
}

// lengthOf returns how long the server should keep a watch open, and whether that is the request's Lifetime.
// A stream can put a second watch beside a long one only if it can order their versions.
func lengthOf(req source.WatchRequest) (length time.Duration, long bool) {
	if req.Lifetime > 0 && ordered(req.Cursor) {
		return req.Lifetime, true
	}
	return req.Timeout, false
}
