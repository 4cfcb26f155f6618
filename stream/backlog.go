package stream

import (
	"maps"
	"slices"
)

// A backlog folds the events that a reader has not got yet into their net effect. Its size depends
// on the number of objects, not of events. Call add with whole batches, and then take.
type backlog[T any] struct {
	changes netChanges[T]
	skipped map[Key]Event[T] // the latest Skipped or Unskipped
	markers netMarkers[T]

	// What the reader has.
	health      Health
	readerSkips map[Key]skip
}

// newBacklog is for a reader whose view has the health and the skipped keys of this one.
func newBacklog[T any](reader *View[T]) *backlog[T] {
	b := &backlog[T]{changes: newNetChanges[T](), health: reader.health, readerSkips: map[Key]skip{}}
	b.markers.health = reader.health
	maps.Copy(b.readerSkips, reader.skipped)
	return b
}

func (b *backlog[T]) empty() bool { return len(b.markers.origins) == 0 }

func (b *backlog[T]) len() int { return len(b.changes.byKey) + len(b.skipped) }

func (b *backlog[T]) readerHasSkip(key Key) bool {
	_, has := b.readerSkips[key]
	return has
}

func (b *backlog[T]) add(ev *Event[T]) {
	b.markers.add(ev)
	switch {
	case ev.Type.IsMarker():
	case ev.Type.IsChange():
		b.changes.add(ev)
		if waiting := b.skipped[ev.Key]; waiting.Type == Skipped && ev.Type != Deleted {
			waiting.UID = ev.UID // it goes out after this change
			b.skipped[ev.Key] = waiting
		}
	case ev.Type == Unskipped && !b.readerHasSkip(ev.Key):
		delete(b.skipped, ev.Key)
	default:
		if b.skipped == nil {
			b.skipped = map[Key]Event[T]{}
		}
		b.skipped[ev.Key] = *ev
	}
}

// take empties the backlog into one batch, or rarely two. It drops the maps, since a cleared
// map keeps the size of the largest burst.
func (b *backlog[T]) take() []Event[T] {
	returned := b.takeReturned()
	events := slices.AppendSeq(b.changes.take(), maps.Values(b.skipped))
	for i := range events {
		ev := &events[i]
		ev.Cursor, ev.Health = b.markers.origins[ev.Key.Origin].cursor, b.health
		switch ev.Type {
		case Skipped:
			b.readerSkips[ev.Key] = skip{}
		case Unskipped:
			delete(b.readerSkips, ev.Key)
		}
	}
	b.health = b.markers.health
	events = append(events, b.markers.events()...)
	b.skipped, b.markers.origins, b.markers.anyLeft = nil, nil, false
	SortBatch(events)
	if len(returned) == 0 {
		return events
	}
	for i := range returned {
		b.add(&returned[i])
	}
	return append(events, b.take()...)
}

// takeReturned removes the objects and the skips of each origin that has left, has come back, and has not
// synced yet. They need a batch of their own. Take these events, for which a checkpoint is the usual cause:
//
//	Deleted east:a, Progress east (detached), Added east:a, Progress east
//
// In one batch the markers would come last, and the reader would see east end while it still has an object.
func (b *backlog[T]) takeReturned() (added []Event[T]) {
	if !b.markers.anyLeft {
		return nil
	}
	for key, change := range b.changes.byKey {
		if marker := b.markers.origins[key.Origin]; marker.detached && change.after != nil {
			ev := change.after.added()
			ev.Cursor = marker.cursor
			change.after = nil
			added = append(added, ev)
		}
	}
	for key, ev := range b.skipped {
		if marker := b.markers.origins[key.Origin]; marker.detached && ev.Type == Skipped {
			ev.Cursor = marker.cursor
			added = append(added, ev)
			delete(b.skipped, key)
			if b.readerHasSkip(key) {
				b.skipped[key] = Event[T]{Type: Unskipped, Key: key}
			}
		}
	}
	for i := range added {
		marker := b.markers.origins[added[i].Key.Origin]
		marker.cursor = marker.leftAt
	}
	return added
}
