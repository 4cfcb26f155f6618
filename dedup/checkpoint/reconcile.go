package checkpoint

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// reconcile turns a batch of the pipeline, which has started from nothing, into the
// events for a reader that has the restored view. Other batches pass unchanged.
func (r *run[T]) reconcile(batch []stream.Event[T]) []stream.Event[T] {
	if r.synced {
		return batch
	}
	last := batch[len(batch)-1]

	// The restored origins that sync in this batch, with their cursors, and those that
	// leave a merge first. Once the whole has synced, any others are no longer inputs.
	arrived, left := map[string]string{}, map[string]bool{}
	for i := range batch {
		ev := &batch[i]
		switch v := r.views[ev.Key.Origin]; {
		case v == nil || v.restored == nil:
		case ev.Type == stream.Synced:
			arrived[ev.Key.Origin] = ev.Cursor
		case ev.Type == stream.Progress && ev.Cause == stream.Detached:
			left[ev.Key.Origin] = true
		}
	}
	var replayed, changes, detached []stream.Event[T]
	for _, origin := range slices.Sorted(maps.Keys(r.views)) {
		v := r.views[origin]
		cursor, ok := arrived[origin]
		if v.restored == nil || !ok && !left[origin] && !last.Health.Synced {
			continue
		}
		if !r.opts.ChangesOnly {
			replayed = append(replayed, v.replay(origin, r.health)...)
		}
		if ok {
			changes = append(changes, r.difference(v, origin, cursor, batch)...)
			continue
		}
		for _, key := range v.keys() {
			changes = append(changes, v.withdraw(key, stream.Detached, v.cursor))
		}
		if !left[origin] {
			detached = append(detached, stream.Event[T]{
				Type: stream.Progress, Cause: stream.Detached, Continues: true,
				Key: stream.Key{Origin: origin}, Cursor: v.cursor, Health: last.Health,
			})
		}
	}

	var markers []stream.Event[T]
	for _, ev := range batch {
		if _, done := arrived[ev.Key.Origin]; ev.Type.IsMarker() {
			if left[ev.Key.Origin] && !done && ev.Cursor != "" {
				ev.Cursor = r.views[ev.Key.Origin].cursor // the reader never saw this run of the input
			}
			markers = append(markers, ev)
		} else if !done || ev.Type == stream.Skipped {
			changes = append(changes, ev)
		}
	}
	rank := [...]int{stream.Deleted: 0, stream.Modified: 1, stream.Added: 2, stream.Skipped: 3}
	slices.SortStableFunc(changes, func(a, b stream.Event[T]) int {
		return cmp.Or(rank[a.Type]-rank[b.Type], a.Key.Compare(b.Key))
	})
	return slices.Concat(replayed, changes, detached, markers)
}

// difference leads from v to the origin's first list, which is in batch.
func (r *run[T]) difference(v *view[T], origin, cursor string, batch []stream.Event[T]) []stream.Event[T] {
	var events []stream.Event[T]
	listed := map[stream.Key]bool{}
	for _, ev := range batch {
		// A saved object that is Skipped now is Added too, with its last good state.
		if ev.Key.Origin != origin || ev.Type != stream.Added {
			continue
		}
		listed[ev.Key] = true
		had, ok := v.objects[ev.Key]
		if ok && had.UID != ev.UID {
			events, ok = append(events, v.withdraw(ev.Key, stream.Replaced, cursor)), false
		}
		switch {
		case !ok:
			events = append(events, ev)
		case !r.same(had.State, ev.Object):
			ev.Type, ev.Old = stream.Modified, had.State
			events = append(events, ev)
		}
	}
	for _, key := range v.keys() {
		if !listed[key] {
			events = append(events, v.withdraw(key, stream.Missed, cursor))
		}
	}
	return events
}

// replay is the batch that gives a reader with no state of its own the restored view.
func (v *view[T]) replay(origin string, health stream.Health) []stream.Event[T] {
	var events []stream.Event[T]
	for _, key := range v.keys() {
		object := v.objects[key]
		events = append(events, stream.Event[T]{
			Type: stream.Added, Continues: true, Key: key, UID: object.UID, Cursor: v.cursor, Object: object.State,
		})
	}
	if events == nil {
		return nil
	}
	return append(events, stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: v.cursor, Health: health})
}

func (v *view[T]) withdraw(key stream.Key, cause stream.Cause, cursor string) stream.Event[T] {
	object := v.objects[key]
	return stream.Event[T]{
		Type: stream.Deleted, Cause: cause, Continues: true,
		Key: key, UID: object.UID, Cursor: cursor, Object: object.State, Final: object.State,
	}
}

func (v *view[T]) keys() []stream.Key {
	return slices.SortedFunc(maps.Keys(v.objects), stream.Key.Compare)
}
