package checkpoint

import (
	"context"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// After a restart the pipeline announces every object afresh, but the reader already has the saved view.
// So the changes and skips of a saved origin are held back until it arrives: until its table has been played, or its
// source has listed. The reader then gets the difference. Each origin arrives by itself, so none waits for another.

type heldOrigin[T any] struct {
	fresh stream.View[T] // what the pipeline has announced
	skips map[stream.Key]stream.Event[T]
	spoke bool // it has sent a marker, so it is still an input
}

func (r *run[T]) holdBack(ev *stream.Event[T]) bool {
	h := r.held[ev.Key.Origin]
	if h == nil {
		return false
	}
	h.spoke = h.spoke || ev.Type.IsMarker()
	switch h.fresh.Apply(*ev); ev.Type {
	case stream.Skipped:
		if h.skips == nil {
			h.skips = map[stream.Key]stream.Event[T]{}
		}
		h.skips[ev.Key] = *ev
	case stream.Unskipped:
		delete(h.skips, ev.Key)
	}
	return !ev.Type.IsMarker()
}

// reconcile returns what the reader has to get for a batch, whose held changes are left out.
func (r *run[T]) reconcile(ctx context.Context, batch []stream.Event[T]) ([]stream.Event[T], error) {
	if len(r.held) == 0 && len(r.kept) == 0 {
		return batch, nil
	}
	last := *lastOf(batch)
	arrived, left := r.outcomes(batch)
	for i := range batch {
		if origin := batch[i].Key.Origin; r.held[origin] != nil && !arrived[origin] {
			batch[i].Cursor = "" // the changes up to it are still held back
		}
	}
	if !r.begun {
		if len(arrived)+len(left) == 0 && !slices.ContainsFunc(batch, showsServer) {
			r.health = last.Health
			return nil, r.deliver(ctx, batch...)
		}
		if err := r.begin(ctx); err != nil {
			return nil, err
		}
	}

	batch, changes := r.releaseKept(batch)
	if len(arrived)+len(left) > 0 {
		changes = append(changes, r.difference(batch, arrived, left)...)
	}
	if len(changes) == 0 {
		return batch, nil
	}
	if !last.Type.IsMarker() {
		batch = append(batch, stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: last.Key.Origin}, Cursor: last.Cursor, Health: last.Health})
	}
	batch = append(changes, batch...)
	stream.SortBatch(batch)
	return batch, nil
}

// showsServer reports whether an event shows that a server has been reached.
func showsServer[T any](ev stream.Event[T]) bool {
	return isNews(&ev) || ev.Type == stream.Synced
}

// begin gives the reader what the last run left: its view, unless the reader has kept that, its cursors, and the unfinished events.
// It waits until some server has been reached, so a program that cannot start acts on nothing.
func (r *run[T]) begin(ctx context.Context) error {
	defer func() { r.begun = true }()
	if !r.opts.ChangesOnly {
		for key, state := range r.view.All() {
			ev := stream.Event[T]{Type: stream.Added, Continues: true, Key: key, UID: r.view.UID(key), Cursor: r.view.Cursor(key.Origin), Object: state}
			if err := r.deliver(ctx, ev); err != nil {
				return err
			}
		}
	}
	for i, origin := range sortedKeys(r.origins) {
		ev := stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: r.view.Cursor(origin)}
		ev.Continues = !r.opts.ChangesOnly && i < len(r.origins)-1
		if err := r.deliver(ctx, ev); err != nil {
			return err
		}
	}
	return r.deliverUnfinished(ctx)
}

// outcomes returns the held origins that arrive with this batch, and those
// that are no longer inputs, with whether the batch has their Detached marker.
func (r *run[T]) outcomes(batch []stream.Event[T]) (arrived, left map[string]bool) {
	arrived, left = map[string]bool{}, map[string]bool{}
	for i := range batch {
		ev, origin := &batch[i], batch[i].Key.Origin
		switch {
		case r.held[origin] == nil || !ev.Type.IsMarker():
		case endsOrigin(ev):
			if !arrived[origin] {
				left[origin] = true
			}
		// A Synced without an origin may be that of a roster, and the addresses of a merge have no origin either.
		case ev.Type == stream.Synced && origin != "", ev.Cursor != "" && r.tables.hasPlayed(origin):
			arrived[origin] = true
			delete(left, origin)
		}
	}
	last := lastOf(batch)
	if !last.Type.IsMarker() || !last.Health.Usable() {
		return arrived, left
	}
	for origin, h := range r.held {
		switch health := last.Health.For(stream.Key{Origin: origin}); {
		case arrived[origin] || left[origin]:
		case origin == "" || h.fresh.Len() > 0 && health.Usable():
			arrived[origin] = true // its keys span the inputs, so it has no Synced of its own
		case !h.spoke && health.Synced:
			left[origin] = false
		}
	}
	return arrived, left
}

// difference returns the changes that lead from the saved view of these origins to their present one, and lets them go.
func (r *run[T]) difference(batch []stream.Event[T], arrived, left map[string]bool) (events []stream.Event[T]) {
	if r.saved == nil {
		r.splitSaved()
	}
	for i := range batch {
		if ev := &batch[i]; left[ev.Key.Origin] {
			ev.Cursor = r.view.Cursor(ev.Key.Origin) // the reader never saw this run of the input
		}
	}
	for origin := range arrived {
		fresh, skips := &r.held[origin].fresh, r.held[origin].skips
		for _, skip := range skips {
			skip.Cursor = fresh.Cursor(origin)
			events = append(events, skip)
		}
		r.tables.dropUnless(origin, func(t *tableStatus) bool { return t.describer != nil }) // it would fall behind the view
		r.tables.advance(origin, fresh.Cursor(origin))
		for _, ev := range r.release(origin).Diff(fresh, nil) {
			skip, isSkipped := skips[ev.Key]
			switch {
			case ev.Cause != stream.Missed:
			case isSkipped && skip.UID == ev.UID:
				r.kept[ev.Key] = stream.Event[T]{Type: stream.Added, Key: ev.Key, UID: ev.UID, Object: ev.Object}
				continue
			case r.tables.holds(ev.Key, ev.UID):
				ev.Cause = stream.Filtered
			}
			events = append(events, ev)
		}
	}
	for _, origin := range sortedKeys(left) {
		cursor := r.view.Cursor(origin)
		for _, ev := range r.release(origin).Diff(new(stream.View[T]), nil) {
			ev.Cause, ev.Cursor = stream.Detached, cursor
			events = append(events, ev)
		}
		if hasMarker := left[origin]; !hasMarker {
			events = append(events, stream.Event[T]{
				Type: stream.Progress, Cause: stream.Detached, Key: stream.Key{Origin: origin}, Cursor: cursor, Health: lastOf(batch).Health,
			})
		}
	}
	return events
}

// splitSaved makes a view of each held origin, in one pass however many origins there are.
func (r *run[T]) splitSaved() {
	r.saved = map[string]*stream.View[T]{}
	if len(r.held) == 1 && len(r.origins) == 1 && r.held[sortedKeys(r.origins)[0]] != nil {
		r.saved[sortedKeys(r.origins)[0]] = &r.view // a single stream needs no copy
		return
	}
	for origin := range r.held {
		r.saved[origin] = new(stream.View[T])
	}
	for key, state := range r.view.All() {
		if view := r.saved[key.Origin]; view != nil {
			view.Apply(stream.Event[T]{Type: stream.Added, Key: key, UID: r.view.UID(key), Object: state})
		}
	}
}

func (r *run[T]) release(origin string) (saved *stream.View[T]) {
	saved = r.saved[origin]
	delete(r.saved, origin)
	delete(r.held, origin)
	return saved
}

// releaseKept deals with the saved objects that were undecodable when their source listed. The reader still has them,
// but the pipeline has never announced them. So when such a skip ends, only the checkpoint can tell what has changed.
func (r *run[T]) releaseKept(batch []stream.Event[T]) (rest, changes []stream.Event[T]) {
	var before, after stream.View[T]
	rest = slices.DeleteFunc(batch, func(ev stream.Event[T]) bool {
		kept, ok := r.kept[ev.Key]
		if !ok || ev.Type == stream.Skipped && ev.UID == kept.UID {
			return false
		}
		before.Apply(kept)
		after.Apply(stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor})
		if ev.Type.IsChange() {
			after.Apply(ev)
		}
		return ev.Type.IsChange()
	})
	for key := range before.All() {
		delete(r.kept, key)
	}
	return rest, before.Diff(&after, nil)
}
