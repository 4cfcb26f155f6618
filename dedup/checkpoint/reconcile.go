package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// After a restart the pipeline announces every object afresh, but the reader already has the
// loaded views. So the changes of a loaded origin are held back until that origin has
// synced or left. The reader then gets the difference from the loaded view.

// reconcile takes the next event while some origin is still in its loaded state.
func (r *run[T]) reconcile(ctx context.Context, ev *stream.Event[T]) error {
	origin := ev.Key.Origin
	loaded := r.saver.loaded[origin] != nil
	if loaded {
		if r.fresh[origin] == nil {
			r.fresh[origin] = new(stream.View[T])
		}
		r.fresh[origin].Apply(*ev)
	}
	if !loaded || !ev.Type.IsChange() {
		r.pending = append(r.pending, *ev)
	}
	switch {
	case ev.Continues:
		return nil
	case len(r.pending) == 0:
		return nil // a held change outside any batch
	}
	batch := r.pending
	r.pending = nil
	return r.reconcileBatch(ctx, batch)
}

// reconcileBatch takes a whole batch, without the changes that are held back.
func (r *run[T]) reconcileBatch(ctx context.Context, batch []stream.Event[T]) error {
	last := batch[len(batch)-1]
	arrived, left := r.outcomes(batch)
	var (
		events   []stream.Event[T]
		resolved = slices.Sorted(maps.Keys(arrived))
	)
	for _, origin := range resolved {
		changes, err := r.difference(origin, arrived[origin])
		if err != nil {
			return err
		}
		events = append(events, changes...)
	}
	for _, origin := range slices.Sorted(maps.Keys(left)) {
		events = append(events, r.withdrawal(origin, left[origin], last.Health)...)
		resolved = append(resolved, origin)
	}
	for _, ev := range batch {
		if left[ev.Key.Origin] && ev.Cursor != "" {
			ev.Cursor = r.saver.loaded[ev.Key.Origin].Cursor // the reader never saw this run of the input
		} else if _, synced := arrived[ev.Key.Origin]; !synced && r.saver.loaded[ev.Key.Origin] != nil {
			ev.Cursor = "" // the changes up to it are still held back
		}
		events = append(events, ev)
	}
	if len(events) > len(batch) {
		stream.SortBatch(events)
	}

	for _, origin := range resolved {
		if err := r.replay(ctx, origin); err != nil {
			return err
		}
	}
	for i := range events {
		if err := r.deliver(ctx, &events[i]); err != nil {
			return err
		}
	}

	for _, origin := range resolved {
		if _, gone := left[origin]; gone {
			r.saver.resolve(origin, nil)
		} else {
			r.saver.resolve(origin, r.fresh[origin])
		}
		delete(r.fresh, origin)
	}
	for i := range batch {
		if err := r.saver.record(&batch[i]); err != nil {
			return err
		}
	}
	return nil
}

// outcomes returns the loaded origins that sync in this batch, with the cause, and
// those that are no longer inputs, with whether the batch has their Detached marker.
func (r *run[T]) outcomes(batch []stream.Event[T]) (arrived map[string]stream.Cause, left map[string]bool) {
	arrived, left = map[string]stream.Cause{}, map[string]bool{}
	for i := range batch {
		ev := &batch[i]
		_, synced := arrived[ev.Key.Origin]
		switch {
		case r.saver.loaded[ev.Key.Origin] == nil:
		case ev.Type == stream.Synced:
			arrived[ev.Key.Origin] = ev.Cause
			delete(left, ev.Key.Origin)
		case ev.Type == stream.Progress && ev.Cause == stream.Detached && !synced:
			left[ev.Key.Origin] = true
		}
	}
	if !batch[len(batch)-1].Health.Synced {
		return arrived, left
	}
	for origin := range r.saver.loaded {
		switch _, synced := arrived[origin]; {
		case synced || left[origin]:
		case r.fresh[origin] != nil || r.saver.loaded[origin].Derived && origin == "":
			arrived[origin] = stream.Listed // its keys span the inputs, as addresses do, so it has no Synced of its own
		default:
			left[origin] = false
		}
	}
	return arrived, left
}

func (r *run[T]) difference(origin string, cause stream.Cause) ([]stream.Event[T], error) {
	saved, fresh := r.saver.loaded[origin], r.fresh[origin]
	if fresh == nil {
		fresh = new(stream.View[T])
	}
	changes := saved.view.Diff(fresh, r.same)

	// A source that has resumed announces the saved states, and they must arrive as they were.
	who, _ := r.claims.source(origin)
	modified := func(ev stream.Event[T]) bool { return ev.Type == stream.Modified }
	if len(changes) > 0 && who.resumed && cause == stream.Resumed && fresh.Cursor(origin) == saved.Cursor &&
		slices.ContainsFunc(saved.view.Diff(fresh, nil), modified) {
		return nil, fmt.Errorf("resume %s: a stage of the pipeline changes states that it has changed already: "+
			"convert states with stream.Map or source.Project, not in a stage of your own", nameOf(r.storage))
	}
	return changes, nil
}

// withdrawal takes back the loaded view of an origin that is no longer an input.
func (r *run[T]) withdrawal(origin string, hasMarker bool, health stream.Health) []stream.Event[T] {
	saved := r.saver.loaded[origin]
	events := saved.view.Diff(new(stream.View[T]), r.same)
	for i := range events {
		events[i].Cause, events[i].Cursor = stream.Detached, saved.Cursor
	}
	if hasMarker {
		return events
	}
	return append(events, stream.Event[T]{Type: stream.Progress, Cause: stream.Detached, Key: stream.Key{Origin: origin}, Cursor: saved.Cursor, Health: health})
}

// replay delivers the loaded view of an origin as a batch, unless the reader has kept its own state.
func (r *run[T]) replay(ctx context.Context, origin string) error {
	saved := r.saver.loaded[origin]
	if r.opts.ChangesOnly || saved.view.Len() == 0 {
		return nil
	}
	for key, state := range saved.view.All() {
		ev := stream.Event[T]{Type: stream.Added, Continues: true, Key: key, UID: saved.view.UID(key), Cursor: saved.Cursor, Object: state}
		if err := r.deliver(ctx, &ev); err != nil {
			return err
		}
	}
	return r.deliver(ctx, &stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: saved.Cursor, Health: r.health})
}
