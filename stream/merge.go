package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// MergeOptions adjust a merge.
type MergeOptions struct {
	// ByNamespace says that each member holds the namespace that it is named after, and no other.
	// A question about a key then concerns only that member, even if the key has no origin.
	ByNamespace bool
}

// Merge runs several pipelines as one. They are its members. A member's name becomes the Origin
// of its keys and markers; in a merge of merges the names are joined by "/". Each member
// keeps its own order, cursor and retries, and batches never interleave.
//
// A member that is forbidden or down goes Stale and keeps trying, at the start as later, and the
// others go on. Every event's [Health] has the whole and each member. The whole is Synced once all members are.
//
// A member ends only on a mistake that no retry can mend, such as a bad selector. If it has not listed
// yet, the merge ends with that error. Otherwise the member stays Stale, and keeps its objects.
func Merge[T any](members map[string]Pipeline[T], options ...MergeOptions) Pipeline[T] {
	members = maps.Clone(members)
	for _, p := range members {
		pipe.NotNil("stream.Merge", p == nil)
	}
	opts, invalid := option.One(options)
	return func(ctx context.Context, out chan<- Event[T]) error {
		if invalid != nil {
			return invalid
		}
		if len(members) == 0 {
			return Send(ctx, out, Event[T]{Type: Synced, Cause: Listed, Health: Health{Synced: true}})
		}
		if len(members) > 1 {
			var err error
			if ctx, err = scope.Merging(ctx); err != nil {
				return err
			}
		}
		m := newMerger(ctx, out, newCensus(false, opts))
		defer m.close()
		var added []*input[T]
		for name, p := range members {
			added = append(added, m.add(name, p))
		}
		m.assess()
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

// MergeEach is a [Merge] whose members come and go: it has one for each object in the view of
// roster. It calls open to make the member for an object, and the object's key, as a string, is
// its origin. To add and remove members by hand, make the roster from a memory.Collection.
//
// A new member makes the whole unsynced until it has synced. When a member leaves, its keys are
// withdrawn in one batch, with the cause Detached. The roster's own markers have the empty origin.
//
// A member that ends with an error is run again, as by [Restart], since one wrong object of the
// roster must not end the others. The error ends the merge only if no member has ever listed and
// none is still waiting for its first answer, as happens with a bad selector.
func MergeEach[R, T any](roster Pipeline[R], open func(Key) Pipeline[T], options ...MergeOptions) Pipeline[T] {
	pipe.NotNil("stream.MergeEach", roster == nil || open == nil)
	// A change of the object cannot matter to open, so it must not restart the member.
	return mergeEach(roster, func(key Key, _ R) Pipeline[T] { return open(key) }, false, options)
}

// MergeEachOf is a [MergeEach] whose members depend on the state of their objects, such as the
// credentials of a cluster. When that state changes, open is called again. The member is
// Stale until the new pipeline has listed, and then sends only the difference.
func MergeEachOf[R, T any](roster Pipeline[R], open func(Key, R) Pipeline[T], options ...MergeOptions) Pipeline[T] {
	pipe.NotNil("stream.MergeEachOf", roster == nil || open == nil)
	return mergeEach(roster, open, true, options)
}

var errReopened = errors.New("the member is starting again, because its settings have changed")

func mergeEach[R, T any](roster Pipeline[R], open func(Key, R) Pipeline[T], reopens bool, options []MergeOptions) Pipeline[T] {
	opts, invalid := option.One(options)
	return func(ctx context.Context, out chan<- Event[T]) error {
		ctx, err := scope.Merging(ctx)
		if err = cmp.Or(invalid, err); err != nil {
			return err
		}
		m := newMerger(ctx, out, newCensus(true, opts))
		defer m.close()
		// On this goroutine, so that open is called like any other stage's function.
		err = roster.Batches(scope.SideInput(m.ctx), func(batch []Event[R]) error {
			var stopping []*input[T]
			for i := range batch {
				if ev := &batch[i]; ev.Type == Deleted || ev.Type == Modified && reopens {
					// Only this goroutine writes the map, so it may read it without taking the turn.
					stopping = append(stopping, m.inputs[ev.Key.String()])
				}
			}
			stop(stopping)
			return m.inTurn(func() error { return followRoster(m, batch, open, reopens) })
		})
		if err != nil {
			m.cancel(err)
		}
		return cmp.Or(m.group.Wait(), err)
	}
}

// followRoster sends one batch for a batch of the roster, since the new health is true only once
// all the members that leave have gone. Those members, and the ones that start again, have been stopped.
func followRoster[R, T any](m *merger[T], batch []Event[R], open func(Key, R) Pipeline[T], reopens bool) error {
	var (
		events   []Event[T]
		starting []*input[T]
		changed  bool
	)
	for i := range batch {
		switch ev := &batch[i]; {
		case ev.Type == Added:
			starting = append(starting, m.add(ev.Key.String(), open(ev.Key, ev.Object)))
		case ev.Type == Deleted:
			events, changed = append(events, m.remove(m.inputs[ev.Key.String()])...), true
		case ev.Type == Modified && reopens:
			in := m.inputs[ev.Key.String()]
			in.pipeline, in.failure, starting = open(ev.Key, ev.Object), nil, append(starting, in)
			events = append(events, m.adopt(in, in.runs.interrupt(errReopened))...)
		case ev.Type.IsMarker():
			changed = m.census.setRoster(ev.Health) || changed
			if ev.Type != Progress {
				events = append(events, Event[T]{Type: ev.Type, Cause: ev.Cause, Cursor: ev.Cursor, Err: ev.Err})
			}
		}
	}
	defer m.start(starting) // after the send, so that the roster's markers come first
	if changed || len(starting) > 0 {
		if m.assess(); len(events) == 0 {
			events = append(events, Event[T]{Type: Progress, Cursor: batch[len(batch)-1].Cursor})
		}
	}
	SortBatch(events)
	return m.send(events)
}
