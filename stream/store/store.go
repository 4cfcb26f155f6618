// Package store keeps the view of a pipeline, so that any goroutine can query it or wait on it.
//
// [Start] returns a running store. Readers work on a [Snapshot], which never changes and never shows
// half a batch. [NewIndex] finds objects by a value, and [Store.Until] waits for a condition.
//
// # Cost
//
// Taking a snapshot copies no objects, and does not wait for a list to be applied. A lookup with the whole key
// allocates nothing. The first change of an object after a snapshot makes the store copy a few kilobytes
// of its tables, so that the snapshot stays as it was. Other changes are made in place.
package store

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// A Store holds the view of one pipeline, and is safe for concurrent use. Get one from [Start].
// To run it yourself, call [Store.Run] or [Store.Track] on a zero Store.
type Store[T any] struct {
	// One goroutine applies the events to the working view, and any number read snapshots of it:
	//
	//  1. The writer changes working, and sets current to nil. Before a batch, it makes sure that current is set instead.
	//  2. The next reader finds nil. It takes mu, freezes a shallow copy of working as current, and starts a new epoch.
	//  3. Later readers only load current. The writer copies each part of an older epoch before it changes it.

	// current is the latest snapshot. It is nil from a change until a reader asks for the next one.
	current atomic.Pointer[Snapshot[T]]

	// writing is held by whoever changes the store, also while the users' index functions run.
	writing sync.Mutex

	// mu is what readers take. A writer holds both locks to change the fields below.
	mu         sync.Mutex
	working    Snapshot[T]
	epoch      epoch         // a reader moves it on, but only while current is nil
	changed    chan struct{} // closed at the next change; nil if nobody waits
	inBatch    bool          // working is not a true view, so current is never nil. That is also so while restarting
	restarting bool          // a later run has begun, and has delivered nothing to replace the old view with
	running    bool
	used       bool // some run has begun
}

// ErrEnded is the error of a wait when the store's pipeline has ended with no error of its own.
var ErrEnded = errors.New("store: the pipeline has ended")

// Start returns a store of p once it has synced. The store follows p in the background until ctx
// ends. If p fails after the sync, the reason is in the health of the snapshots, and waits fail with it.
//
// Like [UntilUsable], it does not wait for the members of a merge that have failed.
// If p or ctx ends before the sync, Start returns the reason and leaves nothing running.
func Start[T any](ctx context.Context, p stream.Pipeline[T]) (*Store[T], error) {
	pipe.NotNil("store.Start", p == nil)
	s, ended := new(Store[T]), make(chan struct{})
	go func() {
		defer close(ended)
		_ = s.Run(ctx, p) // the store keeps the reason
	}()
	if err := s.untilHealth(ctx, stream.Health.Usable); err != nil {
		<-ended
		return nil, err
	}
	return s, nil
}

// Run keeps s up to date from p until p or ctx ends, and returns the reason. The last view
// stays readable, with that reason in its health. That is also so if an index function panics
// and the caller recovers. Run fails if s has been run before.
func (s *Store[T]) Run(ctx context.Context, p stream.Pipeline[T]) error {
	pipe.NotNil("Store.Run", p == nil)
	return s.follow(false, func() error {
		return pipe.Drain(scope.Cut(ctx), p, func(ev *stream.Event[T]) error {
			s.apply(ev)
			return nil
		})
	})
}

// Track is [Store.Run] as a stage. It passes each event on once s shows it, so whoever
// reacts to an event finds the store at least that new.
//
// Like any pipeline the result may be run again, as a merge does with an input that failed.
// The store keeps the old view, marked as stale, until the new run has listed. A store
// follows one run at a time, so a second run that overlaps the first fails.
func (s *Store[T]) Track(p stream.Pipeline[T]) stream.Pipeline[T] {
	pipe.NotNil("Store.Track", p == nil)
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		return s.follow(true, func() error { return s.track(ctx, p, out) })
	}
}

func (s *Store[T]) track(ctx context.Context, p stream.Pipeline[T], out chan<- stream.Event[T]) error {
	var (
		ev   stream.Event[T] // outside the loop, since its address escapes
		held heldBatch[T]    // which the store does not show yet
		to   = stream.NewEmitter(ctx, out)
	)
	return p.Each(ctx, func(next stream.Event[T]) error {
		ev = next
		s.apply(&ev)
		if ev.Continues {
			held.add(&ev)
			return nil
		}
		if err := held.release(to); err != nil {
			return err
		}
		return to.Send(ev)
	})
}

func (s *Store[T]) follow(repeatable bool, run func() error) error {
	if err := s.begin(repeatable); err != nil {
		return err
	}
	err := pipe.ErrAborted // unless run returns
	defer func() { s.end(cmp.Or(err, ErrEnded)) }()
	err = run()
	return err
}

func (s *Store[T]) begin(repeatable bool) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.running:
		return pipe.Mistake("store: this Store is already following a pipeline")
	case s.used && !repeatable:
		return pipe.Mistake("store: this Store has been run already")
	}
	old := *s.snapshot()
	if s.used {
		// The new run announces every object again, so it starts from an empty view.
		s.working.reset(s.epoch)
		s.inBatch, s.restarting = true, true
		old.ended = nil
		s.publish(&old)
	}
	s.running, s.used = true, true
	return nil
}

func (s *Store[T]) apply(ev *stream.Event[T]) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.working.prepare(ev)

	s.mu.Lock()
	defer s.mu.Unlock()
	if ev.Continues {
		s.snapshot() // for the readers that come during the batch
		s.inBatch = true
	}
	s.working.apply(s.epoch, ev)
	s.restarting = s.restarting && (ev.Type == stream.Stale || ev.Type == stream.Progress)
	switch {
	case ev.Continues:
	case s.restarting:
		old := *s.snapshot()
		old.health.Err = cmp.Or(ev.Health.Err, old.health.Err)
		s.publish(&old)
	default:
		s.inBatch = false
		s.publish(nil)
	}
}

func (s *Store[T]) end(reason error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	last := *s.snapshot() // which lacks a batch that was cut short
	for _, view := range []*Snapshot[T]{&last, &s.working} {
		view.lastHealth = view.health
		view.health.Err = reason
		view.ended, view.stopped = reason, true
	}
	s.running = false
	s.publish(&last)
}

// publish replaces the latest snapshot, and wakes whoever waits. After nil, the next reader makes one.
func (s *Store[T]) publish(next *Snapshot[T]) {
	if s.current.Load() != next {
		s.current.Store(next)
	}
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// Snapshot returns the view as it is now. Until its health is Synced, it is empty or
// has only some of the inputs of a merge.
func (s *Store[T]) Snapshot() *Snapshot[T] {
	if now := s.current.Load(); now != nil {
		return now
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot()
}

// snapshot is Snapshot for a caller that holds mu.
func (s *Store[T]) snapshot() *Snapshot[T] {
	now := s.current.Load()
	if now == nil {
		if s.epoch == 0 {
			s.working.reset(s.epoch)
		}
		now = s.working.freeze()
		s.epoch++
		s.current.Store(now)
	}
	return now
}
