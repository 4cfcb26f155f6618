package stream

import (
	"sync"
	"sync/atomic"
	"time"
)

// caughtUpAfter is how long a stream must have had nothing to send for its reader to count as caught up.
const caughtUpAfter = 100 * time.Millisecond

// A waitTimer times the waits for a reader. A reader that takes each event a little too
// late makes many short waits, so waits that follow each other count as one.
type waitTimer struct {
	caughtUp atomic.Bool // the reader was ready for the last event

	mu         sync.Mutex
	epoch      time.Time // the times below count from here, as time.Since is cheaper than time.Now
	waiting    bool
	firstBegan time.Duration // when the first of the waits that count as one began
	lastChange time.Duration // when the latest wait began or, once it is over, ended
	total      time.Duration
}

func (w *waitTimer) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.epoch.IsZero() {
		w.epoch = time.Now()
	}
	now := time.Since(w.epoch)
	caughtUp := w.caughtUp.Swap(false)
	if caughtUp || now-w.lastChange >= caughtUpAfter {
		w.firstBegan = now
	}
	w.waiting, w.lastChange = true, now
}

func (w *waitTimer) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Since(w.epoch)
	w.total += now - w.lastChange
	w.waiting, w.lastChange = false, now
}

func (w *waitTimer) read() (current, total time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.waiting {
		return 0, w.total
	}
	now := time.Since(w.epoch)
	return now - w.firstBegan, w.total + now - w.lastChange
}
