package model_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/kubestream/kubestream/stream"
)

// The judge checks that each view is one that the server had. This file checks that a healthy view is
// also recent. It can do so only for a reader that has always kept up, since any other is behind by its own fault.

const (
	// inTransit is the longest that the stages may take over an event, as behind a debounce.
	inTransit = time.Second

	// oldestHealthy is the contract's 150 s, for the model's stall timeout.
	oldestHealthy = stallTimeout * 15 / 8
)

// firstWriteAfter returns the time of the first write that a view at this cursor lacks.
func (t *truth) firstWriteAfter(cursor string) (at time.Time, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	viewed := t.moments[cursor]
	if t.recoveries == nil || t.rewinds > 0 || viewed == nil {
		return at, false
	}
	for m := t.head; m != viewed; m = m.before {
		if m.written >= 0 {
			at, found = m.at, true
		}
	}
	return at, found
}

// lastRecovery returns the end of the last outage that was over by the given time.
func (t *truth) lastRecovery(by time.Time) (last time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, at := range t.recoveries {
		if at.Before(by) {
			last = at
		}
	}
	return last
}

// checkCaughtUp makes sure that the Synced which ends an outage comes after all that was written before and during it.
func (r *reader) checkCaughtUp(ev event) error {
	origin := ev.Key.Origin
	staleAt, wasStale := r.staleAt[origin]
	switch {
	case ev.Type == stream.Stale:
		r.staleAt[origin] = time.Now()
	case ev.Cause == stream.Detached, ev.Type == stream.Synced:
		delete(r.staleAt, origin)
	}
	// An audit and a broadcast send markers of their own, which need not come from a reconnection.
	t := r.truths[origin]
	if ev.Type != stream.Synced || !wasStale || t == nil || r.dawdled || r.plan.has(audited, relay, broadcast) {
		return nil
	}
	written, lacks := t.firstWriteAfter(ev.Cursor)
	if lacks && (written.Before(staleAt.Add(-inTransit)) || written.Before(t.lastRecovery(time.Now().Add(-inTransit)))) {
		return broken(7, "%v at %s, though it has not caught up with a write of %v ago", ev, ev.Cursor, time.Since(written))
	}
	return nil
}

// checkAge makes sure that no healthy view lacks a write for longer than the contract allows.
func (h *history) checkAge() {
	r := h.process.readers[0]
	r.locked(func() {
		if r.dawdled || !r.health.OK() || h.plan.has(noProgress, addressed) {
			return // without Progress, the reader's cursor says too little
		}
		for origin, cursor := range r.cursors {
			if written, lacks := h.truths[origin].firstWriteAfter(cursor); lacks && time.Since(written) > oldestHealthy+inTransit {
				h.fail(broken(7, "the stream is healthy, and %q at %s lacks a write of %v ago", origin, cursor, time.Since(written)))
			}
		}
	})
}

func TestTheModelFindsASyncedThatComesBeforeTheReplay(t *testing.T) {
	const seeds = 1000
	for seed := range uint64(seeds) {
		err := inBubble(t, seed, func(rng *rand.Rand) error { return simulateWith(rng, func(s *server) { s.hasty = true }) })
		if err != nil && strings.Contains(err.Error(), "has not caught up") {
			t.Logf("seed %d finds it", seed)
			return
		}
	}
	t.Errorf("%d histories did not find it", seeds)
}
