// Package store keeps the view of a pipeline where any goroutine can ask about it.
//
// Readers work on a [Snapshot], which never changes and never shows half a batch.
// Taking one costs nothing, and applying an event costs the logarithm of the store's size.
package store

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/google/btree"

	"github.com/kubestream/kubestream/stream"
)

// degree is small because each change copies the nodes on its path.
const degree = 8

// A Store holds the view of one pipeline. The zero Store is empty and ready for
// [Store.Run] or [Store.Track], and is safe for concurrent use.
type Store[T any] struct {
	mu      sync.Mutex
	current *Snapshot[T]
	changed chan struct{} // closed when current is replaced; nil if nobody waits
	tracked bool

	writing sync.Mutex // guards the working copies that snapshots are cloned from
	objects *btree.BTreeG[*entry[T]]
	origins *btree.BTreeG[position]
	indexes []indexer[T]
}

// ErrEnded is why waiting fails when the store's pipeline has ended with no error of its own.
var ErrEnded = errors.New("store: the pipeline has ended")

// Run keeps s up to date from p until p or ctx ends, and returns the reason. The
// last view stays readable, with that reason in its health.
func (s *Store[T]) Run(ctx context.Context, p stream.Pipeline[T]) error {
	return s.follow(ctx, p, func([]stream.Event[T]) error { return nil })
}

// Track is [Store.Run] as a stage. It passes each event on once s shows it, so whoever
// reacts to an event finds the store at least that new. A store follows one run only.
func (s *Store[T]) Track(p stream.Pipeline[T]) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		return s.follow(ctx, p, func(batch []stream.Event[T]) error {
			for _, ev := range batch {
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func (s *Store[T]) follow(ctx context.Context, p stream.Pipeline[T], then func([]stream.Event[T]) error) error {
	s.mu.Lock()
	again := s.tracked
	s.tracked = true
	s.mu.Unlock()
	if again {
		return errors.New("store: this Store has been run already")
	}

	err := p.Batches(ctx, func(batch []stream.Event[T]) error {
		s.update(func(next *Snapshot[T]) {
			for i := range batch {
				s.apply(&batch[i], next)
			}
		})
		return then(batch)
	})
	s.update(func(next *Snapshot[T]) {
		if next.ended = err; err == nil {
			next.ended = ErrEnded
		}
		next.lastHealth, next.health.Err = next.health, next.ended
	})
	return err
}

// Snapshot returns the view as it is now. Until its health is Synced it is empty, or
// has only some inputs of a merge.
func (s *Store[T]) Snapshot() *Snapshot[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot()
}

func (s *Store[T]) snapshot() *Snapshot[T] {
	if s.current == nil {
		s.current = &Snapshot[T]{objects: newObjects[T](), origins: newOrigins()}
	}
	return s.current
}

// update publishes the snapshot that change makes of the present one.
func (s *Store[T]) update(change func(next *Snapshot[T])) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.objects == nil {
		s.objects, s.origins = newObjects[T](), newOrigins()
	}
	previous := s.Snapshot()
	next := *previous
	change(&next)

	next.origins = s.origins.Clone()
	if next.changes != previous.changes || len(next.indexes) != len(s.indexes) {
		next.objects = s.objects.Clone()
		next.indexes = make([]frozenIndex[T], len(s.indexes))
		for i, index := range s.indexes {
			next.indexes[i] = index.freeze()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = &next
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *Store[T]) apply(ev *stream.Event[T], next *Snapshot[T]) {
	s.advance(ev)
	if ev.Type.IsMarker() {
		next.health = ev.Health
	}
	if !ev.Type.IsChange() {
		return
	}

	next.changes++
	var before *entry[T]
	after := &entry[T]{key: ev.Key, uid: ev.UID, object: ev.Object}
	if ev.Type == stream.Deleted {
		before, _ = s.objects.Delete(after)
		after = nil
	} else {
		before, _ = s.objects.ReplaceOrInsert(after)
	}
	for _, index := range s.indexes {
		index.replace(before, after)
	}
}

func (s *Store[T]) advance(ev *stream.Event[T]) {
	if ev.Type == stream.Progress && ev.Cause == stream.Detached {
		s.origins.Delete(position{origin: ev.Key.Origin})
		return
	}
	before, _ := s.origins.Get(position{origin: ev.Key.Origin})
	after := position{
		origin: ev.Key.Origin,
		cursor: cmp.Or(ev.Cursor, before.cursor),
		live:   ev.Type == stream.Synced || before.live && ev.Type != stream.Stale,
	}
	if after != before {
		s.origins.ReplaceOrInsert(after)
	}
}
