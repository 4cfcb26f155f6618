package stream

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/equal"
)

// maxSkipped bounds the Skipped events that a backlog keeps. Nothing tells when an
// object that was never announced has gone, so they could otherwise grow for ever.
const maxSkipped = 10_000

// A backlog folds events into their net effect.
type backlog[T any] struct {
	same    func(a, b T) bool
	changes map[Key]*netChange[T]
	skipped map[Key]Event[T]
	origins map[string]*netMarker
	health  Health
	clock   int // orders the origins by their newest event
}

// netChange leads from what the reader has for a key to what is there now.
type netChange[T any] struct {
	before  *Event[T] // the reader's state, as the event that would withdraw it; nil if it has none
	present bool
	uid     string
	object  T
}

// netMarker is what an origin's markers add up to.
type netMarker struct {
	cursor   string
	synced   Cause  // the weightiest cause of any Synced
	stale    error  // set if the origin went stale after that
	detached bool   // the origin has left; if it is back, it has not synced yet
	leftAt   string // the cursor at which it first left
	at       int
}

func newBacklog[T any]() *backlog[T] {
	b := &backlog[T]{same: equal.For[T]()}
	b.reset()
	return b
}

// reset makes new maps, since a cleared one would keep the size of the largest burst.
func (b *backlog[T]) reset() {
	b.changes, b.skipped, b.origins = map[Key]*netChange[T]{}, nil, map[string]*netMarker{}
}

func (b *backlog[T]) empty() bool { return len(b.origins) == 0 }

func (b *backlog[T]) len() int { return len(b.changes) + len(b.skipped) }

func (b *backlog[T]) add(ev *Event[T]) {
	marker := b.origins[ev.Key.Origin]
	if marker == nil {
		marker = &netMarker{}
		b.origins[ev.Key.Origin] = marker
	}
	b.clock++
	marker.at, marker.cursor = b.clock, cmp.Or(ev.Cursor, marker.cursor)
	if ev.Type.IsMarker() {
		b.health = ev.Health
	}

	switch ev.Type {
	case Added, Modified, Deleted:
		delete(b.skipped, ev.Key)
		b.addChange(ev)
	case Skipped:
		if b.skipped == nil {
			b.skipped = map[Key]Event[T]{}
		}
		if len(b.skipped) < maxSkipped {
			b.skipped[ev.Key] = *ev
		}
	case Synced:
		marker.synced, marker.stale, marker.detached = max(marker.synced, ev.Cause, Resumed), nil, false
	case Stale:
		marker.stale = ev.Err
	case Progress:
		if ev.Cause == Detached {
			// If the input has been back meanwhile, the reader never saw that run, nor its cursors.
			marker.leftAt = cmp.Or(marker.leftAt, marker.cursor)
			marker.detached, marker.stale, marker.cursor = true, nil, marker.leftAt
			if marker.synced != Reset { // which must still explain a cursor that has gone back
				marker.synced = 0
			}
		}
	}
}

func (b *backlog[T]) addChange(ev *Event[T]) {
	change := b.changes[ev.Key]
	if change == nil {
		change = &netChange[T]{}
		b.changes[ev.Key] = change
		switch ev.Type {
		case Modified:
			change.before = &Event[T]{Type: Deleted, Key: ev.Key, UID: ev.UID, Object: ev.Old}
		case Deleted:
			change.before = &Event[T]{Type: Deleted, Key: ev.Key, UID: ev.UID, Object: ev.Object}
		}
	}
	if ev.Type != Deleted {
		change.present, change.uid, change.object = true, ev.UID, ev.Object
		return
	}
	*change = netChange[T]{before: change.before}
	switch {
	case change.before == nil:
		delete(b.changes, ev.Key)
	case change.before.UID == ev.UID && (ev.UID != "" || change.before.Cause == 0 || change.before.Cause == Filtered):
		// Without UIDs, a delete after the reader's object has gone for good is another's.
		change.before.Cause, change.before.Final = ev.Cause, ev.Final
	}
}

// sameObject reports whether the object that is present is the one that the reader has.
func (c *netChange[T]) sameObject() bool {
	if !c.present || c.before == nil || c.before.UID != c.uid {
		return false
	}
	// Without UIDs, only the cause of a delete shows that the object was another.
	return c.uid != "" || c.before.Cause == 0 || c.before.Cause == Filtered
}

// take empties the backlog into one batch.
func (b *backlog[T]) take() []Event[T] {
	events := b.batch()
	b.reset()
	return events
}

// batch returns the net changes, deletes first, followed by the markers.
func (b *backlog[T]) batch() []Event[T] {
	events := make([]Event[T], 0, b.len()+len(b.origins))
	for key, change := range b.changes {
		now := Event[T]{Type: Added, Key: key, UID: change.uid, Object: change.object}
		switch {
		case change.sameObject():
			if now.Type, now.Old = Modified, change.before.Object; b.same(now.Old, now.Object) {
				continue
			}
		case change.before != nil:
			events = append(events, *change.before)
		}
		if change.present {
			events = append(events, now)
		}
	}
	events = slices.AppendSeq(events, maps.Values(b.skipped))
	slices.SortFunc(events, batchOrder)
	for i := range events {
		events[i].Continues, events[i].Cursor = true, b.origins[events[i].Key.Origin].cursor
	}
	return append(events, b.markers()...)
}

func batchOrder[T any](a, b Event[T]) int {
	rank := [...]int{Deleted: 0, Modified: 1, Added: 2, Skipped: 3}
	if a.Type != b.Type {
		return rank[a.Type] - rank[b.Type]
	}
	return a.Key.Compare(b.Key)
}

// markers returns each origin's markers, the newest last. Only that one ends the batch.
func (b *backlog[T]) markers() []Event[T] {
	var events []Event[T]
	byAge := func(x, y string) int { return b.origins[x].at - b.origins[y].at }
	for _, origin := range slices.SortedFunc(maps.Keys(b.origins), byAge) {
		marker := b.origins[origin]
		cursor := marker.cursor
		add := func(t Type, cause Cause, err error) {
			events = append(events, Event[T]{
				Type: t, Cause: cause, Err: err, Continues: true,
				Key: Key{Origin: origin}, Cursor: cursor, Health: b.health,
			})
		}
		if marker.synced != 0 {
			add(Synced, marker.synced, nil)
		}
		if marker.detached {
			add(Progress, Detached, nil)
			cursor = "" // an input that has returned starts with none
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
