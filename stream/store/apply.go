package store

import (
	"cmp"

	"github.com/kubestream/kubestream/stream"
)

// The methods in this file are for a store's working view only, which no reader has.

// reset empties the view, and keeps its indexes.
func (s *Snapshot[T]) reset(now epoch) {
	*s = Snapshot[T]{
		ordered: newEntryTree[T](now),
		skipped: newTree(now, func(a, b skip) bool { return a.key.Compare(b.key) < 0 }),
		origins: newTree(now, func(a, b originState) bool { return a.origin < b.origin }),
		indexes: s.indexes,
		changes: s.changes + 1,
	}
	for _, index := range s.indexes {
		index.reset()
	}
}

// freeze returns a copy of the view that is good for as long as later changes are made in a later epoch.
func (s *Snapshot[T]) freeze() *Snapshot[T] {
	frozen := *s
	frozen.indexes = make([]indexContents[T], len(s.indexes))
	for i, index := range s.indexes {
		frozen.indexes[i] = index.freeze()
	}
	return &frozen
}

// prepare calls the users' index functions for the next event. It changes nothing that
// freeze copies, so a function that is slow, or that panics, harms no reader.
func (s *Snapshot[T]) prepare(ev *stream.Event[T]) {
	if len(s.indexes) == 0 || !ev.Type.IsChange() {
		return
	}
	var before, after *T
	if e := s.find(ev.Key); e != nil {
		before = &e.value.object
	}
	if ev.Type != stream.Deleted {
		after = &ev.Object
	}
	for _, index := range s.indexes {
		index.prepare(ev.Key, before, after)
	}
}

// apply applies the event that prepare was last given.
func (s *Snapshot[T]) apply(now epoch, ev *stream.Event[T]) {
	s.advance(now, ev)
	s.merged = s.merged || ev.Key.Origin != ""
	switch {
	case ev.Type.IsChange():
		s.change(now, ev)
	case ev.Type.IsMarker():
		if !ev.Health.Equal(s.health) {
			s.changes++
		}
		s.health = ev.Health
	case ev.Type == stream.Unskipped:
		s.unskip(now, ev.Key)
	default:
		_, known := s.skipped.edit(now).ReplaceOrInsert(skip{ev.Key, ev.Err})
		if !known {
			s.changes++
		}
	}
}

func (s *Snapshot[T]) change(now epoch, ev *stream.Event[T]) {
	var (
		e     *entry[T]
		fresh bool
	)
	if ev.Type == stream.Deleted {
		e = s.objects.delete(now, hashOf(ev.Key), ev.Key)
		if e == nil {
			return
		}
		s.ordered.edit(now).Delete(e)
	} else {
		e, fresh = s.objects.edit(now, hashOf(ev.Key), ev.Key)
		e.value.uid, e.value.object = ev.UID, ev.Object
		if fresh {
			copy(e.value.name[:], ev.Key.Name)
			s.ordered.edit(now).ReplaceOrInsert(e)
		}
	}
	s.changes++
	for _, index := range s.indexes {
		index.apply(now, e, fresh)
	}
}

func (s *Snapshot[T]) unskip(now epoch, key stream.Key) {
	if s.skipped.Has(skip{key: key}) {
		s.skipped.edit(now).Delete(skip{key: key})
		s.changes++
	}
}

// advance keeps the cursor and the health of the event's origin.
func (s *Snapshot[T]) advance(now epoch, ev *stream.Event[T]) {
	origin := ev.Key.Origin
	if ev.Type == stream.Progress && ev.Cause == stream.Detached {
		s.origins.edit(now).Delete(originState{origin: origin})
		s.changes++
		return
	}
	before, _ := s.origins.Get(originState{origin: origin})
	after := originState{origin, cmp.Or(ev.Cursor, before.cursor), before.health}
	switch {
	case ev.Type == stream.Synced:
		after.health = stream.Health{Synced: true}
	case ev.Type == stream.Stale:
		after.health.Err = cmp.Or(ev.Err, ev.Health.Err)
	case after.cursor == before.cursor:
		return
	}
	if after.health.Synced != before.health.Synced || (after.health.Err == nil) != (before.health.Err == nil) {
		s.changes++
	}
	s.origins.edit(now).ReplaceOrInsert(after)
}
