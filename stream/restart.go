package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
)

// Restart runs p again whenever it ends with an error, after a delay that grows to a minute.
// The reader gets Stale with that error, and keeps its view. Once the next run has listed,
// the reader gets only the difference. Use it where nobody could act on the error.
// It ends when p ends without an error, or if the stages of p cannot work together.
func Restart[T any](p Pipeline[T]) Pipeline[T] {
	pipe.NotNil("stream.Restart", p == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		var runs succession[T]
		to := NewEmitter(ctx, out)
		var err error
		pipe.Repeat(ctx, func() bool {
			err = p.Batches(ctx, func(batch []Event[T]) error { return to.sendAll(runs.next(batch)) })
			return err != nil && !misassembled(err) && ctx.Err() == nil && to.sendAll(runs.interrupt(err)) == nil
		})
		return cmp.Or(context.Cause(ctx), err)
	}
}

func misassembled(err error) bool {
	_, is := errors.AsType[pipe.Mistake](err)
	return is
}

// A succession makes one history out of several runs of a pipeline, each of which announces every object afresh.
type succession[T any] struct {
	told View[T] // what the reader has

	// After an interruption, the events of an origin are held back until the new run has listed it.
	held    map[string]bool
	fresh   View[T]
	markers netMarkers[T]
	failure error // set until the new run is usable; all origins are held back for that long
}

// interrupt notes that a run has ended, and returns the events that say so.
func (s *succession[T]) interrupt(reason error) []Event[T] {
	s.held, s.fresh, s.markers = map[string]bool{"": true}, View[T]{}, netMarkers[T]{}
	for origin := range s.told.cursors {
		s.held[origin] = true
	}
	return s.stale(reason)
}

func (s *succession[T]) stale(reason error) []Event[T] {
	if sameReason(s.failure, reason) {
		return nil
	}
	ev := Event[T]{Type: Stale, Cursor: s.told.Cursor(""), Err: reason, Health: s.told.Health().ended(reason)}
	s.failure = reason
	s.told.Apply(ev)
	return []Event[T]{ev}
}

// next takes a batch of the present run, and returns the reader's batch, which may be empty.
func (s *succession[T]) next(batch []Event[T]) []Event[T] {
	last := &batch[len(batch)-1]
	if len(s.held) > 0 && (s.failure != nil || last.Type.IsMarker() || s.held[last.Key.Origin]) {
		if batch = s.reconcile(batch); s.failure != nil {
			return batch
		}
	}
	for i := range batch {
		s.told.Apply(batch[i])
	}
	return batch
}

func (s *succession[T]) reconcile(batch []Event[T]) (events []Event[T]) {
	health := batch[len(batch)-1].Health
	for i := range batch {
		ev := &batch[i]
		if s.failure != nil {
			s.held[ev.Key.Origin] = true
		}
		if s.held[ev.Key.Origin] {
			s.fresh.Apply(*ev)
		} else if !ev.Type.IsMarker() {
			events = append(events, *ev)
		}
		s.markers.add(ev)
	}
	if s.failure != nil {
		if !health.Usable() {
			return s.stale(cmp.Or(health.Err, s.failure))
		}
		// The Stale had the empty origin, for which a merge sends no Synced of its own.
		if own := s.markers.origins[""]; own == nil || own.synced == 0 && own.stale == nil {
			s.markers.add(&Event[T]{Type: Synced, Cause: Listed})
		}
		s.failure = nil
	}

	listed := map[string]bool{}
	for _, origin := range slices.Sorted(maps.Keys(s.held)) {
		if !health.For(Key{Origin: origin}).Synced {
			continue
		}
		delete(s.held, origin)
		_, known := s.told.cursors[origin]
		if _, spoke := s.fresh.cursors[origin]; spoke || origin == "" {
			listed[origin] = true
		} else if known {
			events = append(events, withdrawal(s.told.of(map[string]bool{origin: true}))...)
			delete(s.markers.origins, origin)
		}
	}
	if len(listed) > 0 {
		events = append(events, difference(s.told.of(listed), s.fresh.of(listed))...)
	}
	for _, marker := range s.markers.events() {
		if s.held[marker.Key.Origin] {
			if marker.Cursor = ""; marker.Cause == Detached {
				marker.Cause = 0 // the reader still has the objects of that origin
			}
		}
		events = append(events, marker)
	}
	if s.markers.origins = nil; len(s.held) == 0 {
		s.fresh = View[T]{}
	}
	SortBatch(events)
	for i := range events {
		events[i].Health = health
	}
	return events
}

// of returns the part of v that has these origins. It shares its maps with v, so it is only for reading.
func (v *View[T]) of(origins map[string]bool) *View[T] {
	part := View[T]{objects: maps.Clone(v.objects), skipped: maps.Clone(v.skipped), cursors: maps.Clone(v.cursors)}
	maps.DeleteFunc(part.objects, func(group Key, _ map[string]*entry[T]) bool { return !origins[group.Origin] })
	maps.DeleteFunc(part.skipped, func(key Key, _ skip) bool { return !origins[key.Origin] })
	maps.DeleteFunc(part.cursors, func(origin, _ string) bool { return !origins[origin] })
	return &part
}

// difference is [View.Diff] with the skips.
func difference[T any](old, next *View[T]) []Event[T] {
	events := old.Diff(next, nil)
	for key := range old.skipped {
		if next.Skipped(key) == nil {
			events = append(events, Event[T]{Type: Unskipped, Key: key, Cursor: next.Cursor(key.Origin)})
		}
	}
	for key := range next.skipped {
		events = append(events, next.skippedEvent(key))
	}
	return events
}

// withdrawal takes back all that a view has, and ends its origins.
func withdrawal[T any](view *View[T]) []Event[T] {
	var events []Event[T]
	for _, e := range view.entries() {
		ev := e.deleted(Detached)
		ev.Cursor = view.Cursor(e.key.Origin)
		events = append(events, ev)
	}
	for key := range view.skipped {
		events = append(events, Event[T]{Type: Unskipped, Key: key, Cursor: view.Cursor(key.Origin)})
	}
	for _, origin := range slices.Sorted(maps.Keys(view.cursors)) {
		events = append(events, Event[T]{Type: Progress, Cause: Detached, Key: Key{Origin: origin}, Cursor: view.Cursor(origin)})
	}
	return events
}
