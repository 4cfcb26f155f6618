package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// Merge runs several pipelines as one. An input's name becomes the Origin of its
// keys and markers; in a merge of merges the names are joined by "/". Each input
// keeps its own order, cursor and retries, and batches never interleave.
//
// Every input sends its own Synced and Stale. For the whole, read the marker's
// Health: it is Synced once all inputs are. Until that first happens, an input
// that fails ends the merge. After that, a failed input only goes Stale.
func Merge[T any](inputs map[string]Pipeline[T]) Pipeline[T] {
	inputs = maps.Clone(inputs)
	for _, p := range inputs {
		pipe.NotNil("stream.Merge", p == nil)
	}
	return func(ctx context.Context, out chan<- Event[T]) error {
		if len(inputs) == 0 {
			return Send(ctx, out, Event[T]{Type: Synced, Cause: Listed, Health: Health{Synced: true}})
		}
		if len(inputs) > 1 {
			var err error
			if ctx, err = scope.Merging(ctx); err != nil {
				return err
			}
		}
		m := newMerger(ctx, out)
		defer m.close()
		m.roster.Synced = true
		var added []*input[T]
		for name, p := range inputs {
			added = append(added, m.add(name, p))
		}
		m.start(added)
		if err := m.group.Wait(); err != nil {
			return err
		}
		var failures []error
		for _, in := range added {
			failures = append(failures, in.failure)
		}
		return errors.Join(failures...)
	}
}

// MergeEach is a [Merge] whose inputs come and go: it has one for each object in
// the view of roster, such as the namespaces with some label. It calls open to make the input
// for an object, and the object's key, as a string, is its origin. To add and remove
// inputs by hand, make the roster from a memory.Collection.
//
// A new input makes the whole unsynced until it has synced. If it fails before that, it
// goes Stale and is run again after a delay. When an input leaves, its keys are
// withdrawn in one batch, with the cause Detached. The roster's own markers have
// the empty origin.
func MergeEach[R, T any](roster Pipeline[R], open func(Key) Pipeline[T]) Pipeline[T] {
	pipe.NotNil("stream.MergeEach", roster == nil || open == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		ctx, err := scope.Merging(ctx)
		if err != nil {
			return err
		}
		m := newMerger(ctx, out)
		m.detachable = true
		// On this goroutine, so that open is called like any other stage's function.
		defer m.close()
		err = roster.Batches(scope.SideInput(m.ctx), func(batch []Event[R]) error { return followRoster(m, batch, open) })
		if err != nil {
			m.cancel(err)
		}
		return cmp.Or(m.group.Wait(), err)
	}
}

func followRoster[R, T any](m *merger[T], batch []Event[R], open func(Key) Pipeline[T]) error {
	var leaving []*input[T]
	for i := range batch {
		// Only this goroutine writes the map, so it may read it without taking the turn.
		if in := m.inputs[batch[i].Key.String()]; in != nil && batch[i].Type == Deleted {
			in.stop()
			<-in.stopped
			leaving = append(leaving, in)
		}
	}
	return m.inTurn(func() error {
		for _, in := range leaving {
			m.remove(in)
		}
		var (
			added   []*input[T]
			markers []Event[T]
		)
		for i := range batch {
			ev := &batch[i]
			switch {
			case ev.Type == Added:
				added = append(added, m.add(ev.Key.String(), open(ev.Key)))
			case ev.Type.IsMarker():
				m.roster = ev.Health
				if ev.Type != Progress {
					markers = append(markers, Event[T]{Type: ev.Type, Cause: ev.Cause, Cursor: ev.Cursor, Err: ev.Err})
				}
			}
		}
		defer m.start(added) // after the send, so that the roster's markers come first

		before := m.health
		m.assess()
		events := append(withdrawal(leaving), markers...)
		if len(events) == 0 && !before.like(m.health) {
			events = append(events, Event[T]{Type: Progress, Cursor: batch[len(batch)-1].Cursor})
		}
		// One batch, since the new health is true only once all the inputs that leave have gone.
		SortBatch(events)
		return m.send(events)
	})
}

// withdrawal takes back all that the stopped inputs have announced, and ends their origins.
func withdrawal[T any](leaving []*input[T]) []Event[T] {
	var events []Event[T]
	for _, in := range leaving {
		for _, e := range in.view.entries() {
			ev := e.deleted(Detached)
			ev.Cursor = in.view.Cursor(e.key.Origin)
			events = append(events, ev)
		}
		for key := range in.view.skipped {
			events = append(events, Event[T]{Type: Unskipped, Key: key, Cursor: in.view.Cursor(key.Origin)})
		}
		for _, origin := range slices.Sorted(maps.Keys(in.view.cursors)) {
			events = append(events, Event[T]{Type: Progress, Cause: Detached, Key: Key{Origin: origin}, Cursor: in.view.Cursor(origin)})
		}
	}
	return events
}
