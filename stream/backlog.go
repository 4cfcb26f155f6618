package stream

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/equal"
)

// A backlog folds events into their net effect.
type backlog[T any] struct {
	changes netChanges[T]
	skipped map[Key]Event[T] // the latest Skipped or Unskipped
	markers netMarkers[T]

	// What the reader has been told.
	health    Health
	knownSkip map[Key]skip
}

// newBacklog is for a reader whose view has the health and the skipped keys of this one.
func newBacklog[T any](reader *View[T]) *backlog[T] {
	b := &backlog[T]{changes: newNetChanges[T](), health: reader.health, knownSkip: map[Key]skip{}}
	b.markers.health = reader.health
	maps.Copy(b.knownSkip, reader.skipped)
	return b
}

func (b *backlog[T]) empty() bool { return len(b.markers.origins) == 0 }

func (b *backlog[T]) len() int { return len(b.changes.byKey) + len(b.skipped) }

func (b *backlog[T]) knows(key Key) bool {
	_, known := b.knownSkip[key]
	return known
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
	case ev.Type == Unskipped && !b.knows(ev.Key):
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
			b.knownSkip[ev.Key] = skip{}
		case Unskipped:
			delete(b.knownSkip, ev.Key)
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
			ev.Cursor, change.after = marker.cursor, nil
			added = append(added, ev)
		}
	}
	for key, ev := range b.skipped {
		if marker := b.markers.origins[key.Origin]; marker.detached && ev.Type == Skipped {
			ev.Cursor = marker.cursor
			added = append(added, ev)
			if delete(b.skipped, key); b.knows(key) {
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

// netChanges fold the changes of each key.
type netChanges[T any] struct {
	same  func(a, b T) bool
	byKey map[Key]*netChange[T]
}

// A netChange leads from what the reader has for a key to what is there now. Either may be nil.
type netChange[T any] struct {
	before, after *entry[T]
	folded        bool  // it stands for several events, which may have undone each other
	cause         Cause // why before was deleted, if it was
	final         T
}

func newNetChanges[T any]() netChanges[T] { return netChanges[T]{same: equal.For[T]()} }

func (n *netChanges[T]) add(ev *Event[T]) {
	change := n.byKey[ev.Key]
	if change != nil {
		change.folded = true
	} else {
		if change = new(netChange[T]); n.byKey == nil {
			n.byKey = map[Key]*netChange[T]{}
		}
		n.byKey[ev.Key] = change
		switch ev.Type {
		case Modified:
			change.before = &entry[T]{ev.Key, ev.UID, ev.Old}
		case Deleted:
			change.before = &entry[T]{ev.Key, ev.UID, ev.Object}
		}
	}
	switch {
	case ev.Type != Deleted:
		change.after = &entry[T]{ev.Key, ev.UID, ev.Object}
	case change.before == nil:
		delete(n.byKey, ev.Key)
	case change.continuesAs(ev.UID):
		change.after, change.cause, change.final = nil, ev.Cause, ev.Final
	default:
		change.after = nil
	}
}

// continuesAs reports whether an object with this UID is the one that the reader has.
// Without UIDs, only the cause of a delete shows that the reader's object has gone for good.
func (c *netChange[T]) continuesAs(uid string) bool {
	return c.before != nil && c.before.uid == uid && (uid != "" || c.cause == 0 || c.cause == Filtered)
}

// take removes the net changes, and returns them in no order and without cursors.
func (n *netChanges[T]) take() []Event[T] {
	events := make([]Event[T], 0, len(n.byKey)+1)
	for _, c := range n.byKey {
		if c.after != nil && c.continuesAs(c.after.uid) {
			if !c.folded || !n.same(c.before.object, c.after.object) {
				events = append(events, c.after.modified(c.before.object))
			}
			continue
		}
		if c.before != nil {
			ev := c.before.deleted(c.cause)
			ev.Final = c.final
			events = append(events, ev)
		}
		if c.after != nil {
			events = append(events, c.after.added())
		}
	}
	n.byKey = nil
	return events
}

// netMarkers fold the markers and the cursors of each origin.
type netMarkers[T any] struct {
	origins map[string]*netMarker
	health  Health
	anyLeft bool // some origin has been detached
	clock   int  // orders the origins by their newest event
}

type netMarker struct {
	cursor   string
	synced   Cause  // the strongest cause of any Synced: Reset, then Listed, then Resumed
	stale    error  // set if the origin went stale after that
	detached bool   // the origin has left; if it is back, it has not synced yet
	leftAt   string // the cursor at which it first left
	at       int
}

// add takes an event of any type.
func (n *netMarkers[T]) add(ev *Event[T]) *netMarker {
	marker := n.origins[ev.Key.Origin]
	if marker == nil {
		if marker = new(netMarker); n.origins == nil {
			n.origins = map[string]*netMarker{}
		}
		n.origins[ev.Key.Origin] = marker
	}
	n.clock++
	marker.at, marker.cursor = n.clock, cmp.Or(ev.Cursor, marker.cursor)
	if ev.Type.IsMarker() {
		n.health = ev.Health
	}
	switch {
	case ev.Type == Synced:
		marker.synced, marker.stale, marker.detached = max(marker.synced, ev.Cause, Resumed), nil, false
	case ev.Type == Stale:
		marker.stale = ev.Err
	case ev.endsOrigin():
		// If the input has been back meanwhile, the reader never saw that run, nor its cursors.
		marker.leftAt = cmp.Or(marker.leftAt, marker.cursor)
		marker.detached, marker.stale, marker.cursor, n.anyLeft = true, nil, marker.leftAt, true
		if marker.synced != Reset { // a Reset must still explain a cursor that has gone back
			marker.synced = 0
		}
	}
	return marker
}

// events returns each origin's markers, the newest last. Only that one ends the batch.
func (n *netMarkers[T]) events() []Event[T] {
	var events []Event[T]
	byAge := func(x, y string) int { return n.origins[x].at - n.origins[y].at }
	for _, origin := range slices.SortedFunc(maps.Keys(n.origins), byAge) {
		marker := n.origins[origin]
		cursor := marker.cursor
		add := func(t Type, cause Cause, err error) {
			events = append(events, Event[T]{
				Type: t, Cause: cause, Err: err, Continues: true,
				Key: Key{Origin: origin}, Cursor: cursor, Health: n.health,
			})
		}
		if marker.synced != 0 {
			add(Synced, marker.synced, nil)
		}
		if marker.detached {
			add(Progress, Detached, nil)
			cursor = "" // an input that has returned starts without a cursor
		}
		switch {
		case marker.stale != nil:
			add(Stale, 0, marker.stale)
		case marker.synced == 0 && !marker.detached:
			add(Progress, 0, nil)
		}
	}
	if len(events) > 0 {
		events[len(events)-1].Continues = false
	}
	return events
}
