package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
)

// Filter narrows the view to the objects that keep accepts. An object that starts
// to pass is Added, and one that stops is Deleted with the cause Filtered.
//
// Keep judges each state when it arrives. If its answer also depends on something else, such as the
// time, an object keeps its verdict until its next change. To react to other objects, use a join.
func Filter[T any](in Pipeline[T], keep func(T) bool) Pipeline[T] {
	pipe.NotNil("stream.Filter", in == nil || keep == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		f := &filter[T]{keep: keep, to: NewEmitter(ctx, out), held: newNetChanges[T](), rejected: map[Key]struct{}{}}
		return pipe.Drain(ctx, in, f.next)
	}
}

// FilterKeys narrows the view to the objects whose key keep accepts, for a choice that no selector
// can make, such as a pattern of names. It must always give the same answer for the same key.
func FilterKeys[T any](in Pipeline[T], keep func(Key) bool) Pipeline[T] {
	pipe.NotNil("stream.FilterKeys", in == nil || keep == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		to := NewEmitter(ctx, out)
		return pipe.Drain(ctx, in, func(ev *Event[T]) error {
			if ev.Type.IsMarker() || keep(ev.Key) {
				return to.send(ev)
			}
			return to.drop(ev)
		})
	}
}

// A filter turns some modifications into deletes. In a batch the deletes must come first,
// because one pod's address may pass to another within a relist. So it holds back the rest of the batch.
type filter[T any] struct {
	keep func(T) bool
	to   *Emitter[T]

	// rejected has the objects that the input has and the output lacks. Asking keep again about an old state
	// would save that memory, but one wrong answer would withdraw an object twice, or never.
	rejected map[Key]struct{}

	size    int  // of the filtered view
	holding bool // false for a batch that began with an empty view, such as the first list
	held    netChanges[T]
	skipped []Event[T]
	cursors map[string]string // of the held changes, by origin
}

func (f *filter[T]) next(ev *Event[T]) error {
	deletedUpstream := ev.Type == Deleted // such events come first already
	passes := f.apply(ev)
	switch {
	case passes && ev.Type == Added:
		f.size++
	case passes && ev.Type == Deleted:
		f.size--
	}

	if ev.Type.IsMarker() || !ev.Continues {
		f.holding = f.size > 0
		if err := f.release(); err != nil {
			return err
		}
	}
	switch {
	case !passes:
		return f.to.drop(ev)
	case !f.holding || !ev.Continues || deletedUpstream || ev.Type.IsMarker():
		return f.to.send(ev)
	case ev.Type == Skipped || ev.Type == Unskipped:
		f.skipped = append(f.skipped, *ev)
	default:
		if f.cursors == nil {
			f.cursors = map[string]string{}
		}
		f.cursors[ev.Key.Origin] = ev.Cursor
		f.held.add(ev)
	}
	return nil
}

// release sends what has been held back.
func (f *filter[T]) release() error {
	if f.cursors == nil && f.skipped == nil {
		return nil
	}
	events := f.held.take()
	for i := range events {
		events[i].Cursor = f.cursors[events[i].Key.Origin]
	}
	events = append(events, f.skipped...)
	f.cursors, f.skipped = nil, nil
	SortBatch(events)
	return f.to.sendAll(events)
}

// judge records and returns the verdict on the new state of an object.
func (f *filter[T]) judge(ev *Event[T]) (passes bool) {
	if f.keep(ev.Object) {
		delete(f.rejected, ev.Key)
		return true
	}
	f.rejected[ev.Key] = struct{}{}
	return false
}

// apply rewrites ev for the filtered view, and reports whether it concerns that view at all.
func (f *filter[T]) apply(ev *Event[T]) bool {
	switch ev.Type {
	case Added:
		return f.judge(ev)
	case Deleted:
		if _, rejected := f.rejected[ev.Key]; rejected {
			delete(f.rejected, ev.Key)
			return false
		}
		// Later stages call their functions with Final, unless the cause tells them that it was rejected.
		if ev.Cause != Filtered && !f.keep(ev.Final) {
			ev.Final = ev.Object
		}
		return true
	case Modified:
		var none T
		_, rejected := f.rejected[ev.Key]
		was, is := !rejected, f.judge(ev)
		switch {
		case was && !is:
			ev.Type, ev.Cause = Deleted, Filtered
			ev.Final = ev.Object
			ev.Object = ev.Old
			ev.Old = none
		case !was && is:
			ev.Type, ev.Old = Added, none
		}
		return was || is
	default:
		return true
	}
}
