package stream

import (
	"iter"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/equal"
)

// A View is what a run of events adds up to: the objects by key, the skipped keys, the cursor of
// each origin, and the health. Call [View.Apply] with each event in place of keeping your own map.
//
// The zero View is empty and ready to use. Like a map, it may be read by several goroutines
// only while none changes it. Package store keeps a view that is safe to share.
type View[T any] struct {
	// By origin and namespace, then by name. A map with whole keys would take twice the memory.
	objects map[Key]map[string]*entry[T]
	size    int
	skipped map[Key]skip
	cursors map[string]string // has every origin that some event has had, even without a cursor
	health  Health
	inBatch bool
}

// An entry is one state of one object. It never changes, so views can share it.
type entry[T any] struct {
	key    Key
	uid    string
	object T
}

// A skip is what the latest Skipped event of a key said.
type skip struct {
	uid    string
	reason error
}

// Apply brings the view up to date with the next event, of any type.
func (v *View[T]) Apply(ev Event[T]) {
	if v.objects == nil {
		v.objects, v.cursors = map[Key]map[string]*entry[T]{}, map[string]string{}
	}
	v.inBatch = ev.Continues
	switch ev.Type {
	case Added, Modified:
		v.set(ev.Key, &entry[T]{ev.Key, ev.UID, ev.Object})
	case Deleted:
		v.set(ev.Key, nil)
	case Skipped:
		if v.skipped == nil {
			v.skipped = map[Key]skip{}
		}
		v.skipped[ev.Key] = skip{ev.UID, ev.Err}
	case Unskipped:
		delete(v.skipped, ev.Key)
	case Synced, Stale, Progress:
		v.health = ev.Health
	}
	cursor, known := v.cursors[ev.Key.Origin]
	switch {
	case ev.endsOrigin():
		delete(v.cursors, ev.Key.Origin)
	case !known, ev.Cursor != "" && ev.Cursor != cursor:
		v.cursors[ev.Key.Origin] = ev.Cursor
	}
}

// set stores e, or removes the key if e is nil.
func (v *View[T]) set(key Key, e *entry[T]) {
	group := key.WithName("")
	names := v.objects[group]
	v.size -= len(names)
	switch {
	case e == nil:
		delete(names, key.Name)
		if len(names) == 0 {
			delete(v.objects, group)
		}
	case names == nil:
		names = map[string]*entry[T]{key.Name: e}
		v.objects[group] = names
	default:
		names[key.Name] = e
	}
	v.size += len(names)
}

func (v *View[T]) find(key Key) *entry[T] { return v.objects[key.WithName("")][key.Name] }

// resolve is find for a key that may lack its origin.
func (v *View[T]) resolve(key Key) *entry[T] {
	if e := v.find(key); e != nil || key.Origin != "" || v.health.members == nil {
		return e
	}
	key, _ = v.health.Locate(key, func(k Key) bool { return v.find(k) != nil }) // an ambiguous key finds nothing
	return v.find(key)
}

// Get returns the state of an object, and whether the view has one. An object without a state may
// still exist: see [View.Skipped] and [Health.For]. The key needs no origin if only one member has it.
func (v *View[T]) Get(key Key) (object T, ok bool) {
	if e := v.resolve(key); e != nil {
		return e.object, true
	}
	return object, false
}

// UID returns the UID of an object, also if that cannot be decoded. It returns "" if the view does not know the object.
func (v *View[T]) UID(key Key) string {
	if e := v.resolve(key); e != nil {
		return e.uid
	}
	return v.skipped[key].uid
}

// Skipped returns the reason if the object with this key exists but cannot be decoded, and nil
// otherwise. For such an object, [View.Get] returns the last good state, if there was one.
func (v *View[T]) Skipped(key Key) error { return v.skipped[key].reason }

// AllSkipped yields every key for which [View.Skipped] has a reason, in order, with that reason.
func (v *View[T]) AllSkipped() iter.Seq2[Key, error] {
	return func(yield func(Key, error) bool) {
		for _, key := range slices.SortedFunc(maps.Keys(v.skipped), Key.Compare) {
			if reason := v.Skipped(key); reason != nil && !yield(key, reason) {
				return
			}
		}
	}
}

// skippedEvent repeats the skip of a key, for a reader that has the view's objects.
func (v *View[T]) skippedEvent(key Key) Event[T] {
	s := v.skipped[key]
	return Event[T]{Type: Skipped, Continues: true, Key: key, UID: v.UID(key), Cursor: v.cursors[key.Origin], Err: s.reason}
}

// Len returns the number of objects.
func (v *View[T]) Len() int { return v.size }

// All yields the objects in the order of their keys. It sorts them first, and
// then yields those objects even if the view changes during the loop.
func (v *View[T]) All() iter.Seq2[Key, T] {
	return func(yield func(Key, T) bool) {
		for _, e := range sortEntries(v.entries()) {
			if !yield(e.key, e.object) {
				return
			}
		}
	}
}

func (v *View[T]) entries() []*entry[T] {
	entries := make([]*entry[T], 0, v.size)
	for _, names := range v.objects {
		entries = slices.AppendSeq(entries, maps.Values(names))
	}
	return entries
}

func sortEntries[T any](entries []*entry[T]) []*entry[T] {
	slices.SortFunc(entries, func(a, b *entry[T]) int { return a.key.Compare(b.key) })
	return entries
}

// Cursor returns the latest cursor of an origin. Without a merge, the origin is "".
func (v *View[T]) Cursor(origin string) string { return v.cursors[origin] }

// Health returns the health that the latest marker carried.
func (v *View[T]) Health() Health { return v.health }

// Settled reports whether the view is outside a batch. Only a settled view is a state that the server really had.
func (v *View[T]) Settled() bool { return !v.inBatch }

// Clone returns a copy that later events do not change. The states themselves are shared.
func (v *View[T]) Clone() *View[T] {
	clone := *v
	clone.objects, clone.skipped, clone.cursors = maps.Clone(v.objects), maps.Clone(v.skipped), maps.Clone(v.cursors)
	for group, names := range v.objects {
		clone.objects[group] = maps.Clone(names)
	}
	return &clone
}

// Diff returns the changes that lead from v to next, as a batch without its closing marker.
// They have next's cursors, and are in the order of [SortBatch]. The cause of a delete is
// Replaced if next has the key with another UID, and Missed otherwise.
//
// The function same compares two states of one object. If it is nil, they are compared by value.
func (v *View[T]) Diff(next *View[T], same func(old, current T) bool) []Event[T] {
	if same == nil {
		same = equal.For[T]()
	}
	var events []Event[T]
	for _, before := range v.entries() {
		switch after := next.find(before.key); {
		case after == nil:
			events = append(events, before.deleted(Missed))
		case after.uid != before.uid:
			events = append(events, before.deleted(Replaced), after.added())
		case after != before && !same(before.object, after.object):
			events = append(events, after.modified(before.object))
		}
	}
	for _, after := range next.entries() {
		if v.find(after.key) == nil {
			events = append(events, after.added())
		}
	}
	for i := range events {
		events[i].Cursor = next.cursors[events[i].Key.Origin]
	}
	SortBatch(events)
	return events
}

func (e *entry[T]) added() Event[T] {
	return Event[T]{Type: Added, Continues: true, Key: e.key, UID: e.uid, Object: e.object}
}

func (e *entry[T]) modified(old T) Event[T] {
	return Event[T]{Type: Modified, Continues: true, Key: e.key, UID: e.uid, Object: e.object, Old: old}
}

func (e *entry[T]) deleted(cause Cause) Event[T] {
	return Event[T]{Type: Deleted, Cause: cause, Continues: true, Key: e.key, UID: e.uid, Object: e.object, Final: e.object}
}
