package stream

import (
	"maps"
	"slices"
)

// A Reconciler joins a new run of a pipeline to the view that a reader has kept from an earlier run.
// The new run announces every object afresh, and the reconciler turns that into the difference.
// [Restart], the merges and checkpoints use it. You need one only if you save views yourself.
//
// Each origin of the reader's view is handled by itself, so none waits for another:
//
//  1. At first the origin is held. Its changes are collected, and only its markers pass, without a cursor.
//  2. Once the new run has listed the origin, the reader gets the difference, and later events pass unchanged.
//  3. If the new run turns out not to have the origin, the reader's objects are withdrawn as Detached.
//
// A Reconciler is for one goroutine at a time.
type Reconciler[T any] struct {
	opts  ReconcileOptions
	held  map[string]*heldOrigin[T]
	batch []Event[T] // the events of the open batch that are not held

	checked Health // with which every held origin was last looked at

	// kept has the reader's objects that the new run could not decode, and so has never announced.
	// They keep their last good state. When such a skip ends, only the reconciler can tell what has changed.
	kept map[Key]*entry[T]
}

// ReconcileOptions adjust a [Reconciler]. Either function may be nil.
type ReconcileOptions struct {
	// Restored reports whether the source of an origin has started from saved objects instead of
	// a list. The origin then counts as listed at its first marker with a cursor, before it has synced.
	Restored func(origin string) bool

	// Listed is called with an origin and its cursor, just before the difference for it is returned.
	Listed func(origin, cursor string)
}

// A heldOrigin is an origin of the reader's view that the new run has not listed yet.
type heldOrigin[T any] struct {
	old      View[T] // what the reader has
	fresh    View[T] // what the new run has announced
	seen     bool    // the new run has sent some event for the origin
	restored bool    // see ReconcileOptions.Restored
	detached bool    // the open batch has the marker that ends the origin
}

// NewReconciler returns a reconciler for a reader that has this view. It shares memory with
// the view, so from now on apply to the view only the events that the reconciler returns.
func NewReconciler[T any](reader *View[T], opts ReconcileOptions) *Reconciler[T] {
	r := &Reconciler[T]{opts: opts, held: map[string]*heldOrigin[T]{}, kept: map[Key]*entry[T]{}}
	for origin, part := range reader.splitByOrigin() {
		r.held[origin] = &heldOrigin[T]{old: *part}
	}
	return r
}

// Done reports whether all further events would pass unchanged, so that the reconciler is no longer needed.
func (r *Reconciler[T]) Done() bool { return len(r.held)+len(r.kept)+len(r.batch) == 0 }

// Next takes the next event of the new run. If that event ends a batch, or stands
// outside any, Next returns what the reader has to get now, which may be nothing.
func (r *Reconciler[T]) Next(ev Event[T]) []Event[T] {
	held := r.held[ev.Key.Origin]
	if held != nil {
		r.collect(held, &ev)
	}
	if held == nil || ev.Type.IsMarker() {
		r.batch = append(r.batch, ev)
	}
	if ev.Continues || len(r.batch) == 0 {
		return nil
	}

	batch := r.batch
	r.batch = nil
	batch, changes := r.releaseKept(batch)
	if ev.Type.IsMarker() {
		changes = append(changes, r.releaseOrigins(batch, ev.Health)...)
	} else if len(changes) > 0 {
		batch = append(batch, Event[T]{Type: Progress, Key: Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor, Health: ev.Health})
	}
	if len(changes) == 0 {
		return batch
	}
	batch = append(changes, batch...)
	SortBatch(batch)
	return batch
}

func (r *Reconciler[T]) collect(held *heldOrigin[T], ev *Event[T]) {
	held.fresh.Apply(*ev)
	if !held.seen {
		held.seen = true
		r.checked = Health{}
	}
	switch {
	case ev.endsOrigin():
		held.detached = true
	case ev.Type == Synced:
		held.detached = false
	}
	if ev.Type.IsMarker() && ev.Cursor != "" && r.opts.Restored != nil {
		held.restored = r.opts.Restored(ev.Key.Origin)
	}
}

// releaseOrigins returns the changes for the held origins that have listed or have gone,
// at the end of a batch. It corrects the cursors of the batch's markers.
func (r *Reconciler[T]) releaseOrigins(batch []Event[T], health Health) (changes []Event[T]) {
	cursors := map[string]string{} // for the markers of origins that the reader does not follow to their new cursor
	for _, origin := range r.candidates(batch, health) {
		held, own := r.held[origin], health.For(Key{Origin: origin})
		// The empty origin of a merge has no marker of its own, but it may have objects, such as a set of addresses.
		present := held.seen || origin == ""
		switch {
		case held.detached:
			changes = append(changes, held.old.withdrawal()...)
			cursors[origin] = held.old.Cursor(origin)
		case held.restored || present && own.Usable():
			changes = append(changes, r.difference(origin, held)...)
		case !present && own.Synced && health.Usable():
			changes = append(changes, held.old.withdrawal()...)
			changes = append(changes, held.old.lastMarkers(health)...)
		default:
			cursors[origin] = ""
			continue
		}
		delete(r.held, origin)
	}
	for i := range batch {
		if cursor, ok := cursors[batch[i].Key.Origin]; ok {
			batch[i].Cursor = cursor
		}
	}
	return changes
}

// candidates returns the held origins that a batch may release. While a large merge is starting, or its health stays
// the same, those are only the origins in the batch. Otherwise each marker would cost a look at every held member.
func (r *Reconciler[T]) candidates(batch []Event[T], health Health) []string {
	if health.Usable() && !health.Equal(r.checked) {
		r.checked = health
		return slices.Sorted(maps.Keys(r.held))
	}
	var origins []string
	for i := range batch {
		if origin := batch[i].Key.Origin; r.held[origin] != nil {
			origins = append(origins, origin)
		}
	}
	slices.Sort(origins)
	return slices.Compact(origins)
}

// difference returns the events that lead the reader to what the new run has listed for an origin.
func (r *Reconciler[T]) difference(origin string, held *heldOrigin[T]) []Event[T] {
	old, fresh := &held.old, &held.fresh
	cursor := fresh.Cursor(origin)
	if r.opts.Listed != nil {
		r.opts.Listed(origin, cursor)
	}
	for key, skipped := range fresh.skipped {
		if e := old.find(key); e != nil && e.uid == skipped.uid && fresh.find(key) == nil {
			r.kept[key] = e
			fresh.set(key, e)
		}
	}
	events := old.Diff(fresh, nil)
	for key := range old.skipped {
		if _, still := fresh.skipped[key]; !still {
			events = append(events, Event[T]{Type: Unskipped, Key: key, Cursor: cursor})
		}
	}
	for key := range fresh.skipped {
		events = append(events, fresh.skippedEvent(key))
	}
	return events
}

// releaseKept finds the kept objects whose skip ends in a batch. It takes their
// changes out of the batch, and returns the changes that the reader needs instead.
func (r *Reconciler[T]) releaseKept(batch []Event[T]) (rest, changes []Event[T]) {
	if len(r.kept) == 0 {
		return batch, nil
	}
	var before, after View[T]
	rest = batch[:0]
	for _, ev := range batch {
		kept := r.kept[ev.Key]
		ends := kept != nil && (ev.Type != Skipped || ev.UID != kept.uid)
		if ends {
			before.Apply(kept.added())
			after.Apply(ev)
		}
		if !ends || !ev.Type.IsChange() {
			rest = append(rest, ev)
		}
	}
	for _, e := range before.entries() {
		delete(r.kept, e.key)
	}
	changes = before.Diff(&after, nil)
	for i := range changes {
		ev := &changes[i]
		endsItsOrigin := func(marker Event[T]) bool { return marker.endsOrigin() && marker.Key.Origin == ev.Key.Origin }
		if ev.Cause == Missed && slices.ContainsFunc(rest, endsItsOrigin) {
			ev.Cause = Detached
		}
	}
	return rest, changes
}

// splitByOrigin returns a view of each origin. They share their maps of objects with v, so they are only for reading.
func (v *View[T]) splitByOrigin() map[string]*View[T] {
	parts := map[string]*View[T]{}
	for origin, cursor := range v.cursors {
		parts[origin] = &View[T]{objects: map[Key]map[string]*entry[T]{}, cursors: map[string]string{origin: cursor}}
	}
	for group, names := range v.objects {
		part := parts[group.Origin]
		part.objects[group] = names
		part.size += len(names)
	}
	for key, skipped := range v.skipped {
		parts[key.Origin].Apply(Event[T]{Type: Skipped, Key: key, UID: skipped.uid, Err: skipped.reason})
	}
	return parts
}

// withdrawal returns the events that take back every object and every skip of v.
func (v *View[T]) withdrawal() []Event[T] {
	var events []Event[T]
	for _, e := range v.entries() {
		ev := e.deleted(Detached)
		ev.Cursor = v.Cursor(e.key.Origin)
		events = append(events, ev)
	}
	for key := range v.skipped {
		events = append(events, Event[T]{Type: Unskipped, Key: key, Cursor: v.Cursor(key.Origin)})
	}
	return events
}

// lastMarkers returns the marker that ends each origin of v.
func (v *View[T]) lastMarkers(health Health) []Event[T] {
	var events []Event[T]
	for _, origin := range slices.Sorted(maps.Keys(v.cursors)) {
		events = append(events, Event[T]{Type: Progress, Cause: Detached, Key: Key{Origin: origin}, Cursor: v.Cursor(origin), Health: health})
	}
	return events
}
