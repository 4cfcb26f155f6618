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
	done chan struct{}
	err  error
	seen bool // done has been seen closed
}

func open(request func() error) *opening {
	o := &opening{done: make(chan struct{})}
	go func() {
		defer close(o.done)
		o.err = request()
	}()
	return o
}

func (o *opening) await() error {
	if !o.seen {
		<-o.done
		o.seen = true
	}
	return o.err
}

// awaitBriefly gives up waiting after openWait. Without a cursor it cannot, since a change before the watch is open would be lost.
func (o *opening) awaitBriefly(req source.WatchRequest) (late bool, err error) {
	if req.Cursor != "" {
		select {
		case <-o.done:
		case <-time.After(openWait):
			return true, nil
		}
	}
	return false, o.await()
}
