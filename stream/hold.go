package stream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
)

// caughtUpAfter is how long a stream must have had nothing to send for its reader to count as caught up.
const caughtUpAfter = 100 * time.Millisecond

// holds times the waits for a reader. A reader that takes each event a little too late
// makes many short waits, so waits that follow each other count as one.
type holds struct {
	caughtUp atomic.Bool // the reader was ready for the last event

	mu       sync.Mutex
	epoch    time.Time // the times below count from here, as time.Since is cheaper than time.Now
	waiting  bool
	since    time.Duration
	waitedAt time.Duration // when the latest wait began or, once it is over, ended
	total    time.Duration
}

func sendTimed[T any](ctx context.Context, h *holds, to pipe.Sender[Event[T]], ev *Event[T]) error {
	if to.Try(ev) {
		h.caughtUp.Store(true)
		return nil
	}
	h.begin()
	defer h.end()
	return to.Wait(ctx, ev)
}

func (h *holds) begin() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.epoch.IsZero() {
		h.epoch = time.Now()
	}
	now := time.Since(h.epoch)
	if h.caughtUp.Swap(false) || now-h.waitedAt >= caughtUpAfter {
		h.since = now
	}
	h.waiting, h.waitedAt = true, now
}

func (h *holds) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Since(h.epoch)
	h.waiting, h.total, h.waitedAt = false, h.total+now-h.waitedAt, now
}

func (h *holds) read() (current, total time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.waiting {
		return 0, h.total
	}
	now := time.Since(h.epoch)
	return now - h.since, h.total + now - h.waitedAt
}
