// Package silence tells when the other side of a request has been silent for too long.
package silence

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Timer calls a function once nothing has been heard for its limit. [Timer.Heard] is called for
// every object, so it only notes the time, and the runtime's timer checks that note when it fires.
// Its methods are safe for concurrent use.
type Timer struct {
	heardAt atomic.Int64 // since the epoch
	paused  atomic.Bool
	epoch   time.Time

	mu     sync.Mutex
	limit  time.Duration
	expire func()
	timer  *time.Timer
}

// New returns a stopped timer.
func New() *Timer { return &Timer{epoch: time.Now()} }

// Start makes the timer call expire after limit of silence, counted from when something was last heard.
// It replaces any earlier limit.
func (t *Timer) Start(limit time.Duration, expire func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limit, t.expire = limit, expire
	if t.timer == nil {
		t.timer = time.AfterFunc(t.left(), t.check)
	} else {
		t.timer.Reset(t.left())
	}
}

// Stop makes sure that expire is not called any more.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.expire = nil; t.timer != nil {
		t.timer.Stop()
	}
}

func (t *Timer) check() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch left := t.left(); {
	case t.expire == nil:
	case left > 0:
		t.timer.Reset(left)
	default:
		t.expire()
	}
}

func (t *Timer) left() time.Duration {
	if t.paused.Load() {
		return t.limit
	}
	return t.limit - t.Silence()
}

// Silence returns the time since something was last heard.
func (t *Timer) Silence() time.Duration { return time.Since(t.epoch) - time.Duration(t.heardAt.Load()) }

// Heard ends the silence, and returns the present time.
func (t *Timer) Heard() time.Time {
	now := time.Since(t.epoch)
	t.heardAt.Store(int64(now))
	return t.epoch.Add(now)
}

// Forgive takes d off the present silence.
func (t *Timer) Forgive(d time.Duration) { t.heardAt.Add(int64(min(d, t.Silence()))) }

// Pause keeps the timer from expiring while nobody is listening.
func (t *Timer) Pause() { t.paused.Store(true) }

// Resume ends a pause. The silence starts anew.
func (t *Timer) Resume() {
	t.Heard()
	t.paused.Store(false)
}
