package stream

import (
	"cmp"
	"maps"
	"slices"
)

// netMarkers fold the markers and the cursors of each origin.
type netMarkers[T any] struct {
	origins map[string]*netMarker
	health  Health
	anyLeft bool // some origin has been detached
	clock   int  // orders the origins by their newest event
}

// A netMarker stands for all the markers of one origin.
type netMarker struct {
	cursor   string
	synced   Cause  // the strongest cause of any Synced: Reset, then Listed, then Resumed
	stale    error  // set if the origin went stale after that
	detached bool   // the origin has left; if it is back, it has not synced yet
	leftAt   string // the cursor at which it first left
	at       int    // the clock at its newest event
}

// add takes an event of any type.
func (n *netMarkers[T]) add(ev *Event[T]) *netMarker {
	marker := n.origins[ev.Key.Origin]
	if marker == nil {
		if n.origins == nil {
			n.origins = map[string]*netMarker{}
		}
		marker = new(netMarker)
		n.origins[ev.Key.Origin] = marker
	}
	n.clock++
	marker.at, marker.cursor = n.clock, cmp.Or(ev.Cursor, marker.cursor)
	if ev.Type.IsMarker() {
		n.health = ev.Health
	}
	switch {
	case ev.Type == Synced:
		marker.synced = max(marker.synced, ev.Cause, Resumed)
		marker.stale, marker.detached = nil, false
	case ev.Type == Stale:
		marker.stale = ev.Err
	case ev.endsOrigin():
		// If the input has been back meanwhile, the reader never saw that run, nor its cursors.
		marker.leftAt = cmp.Or(marker.leftAt, marker.cursor)
		marker.cursor = marker.leftAt
		marker.stale, marker.detached = nil, true
		n.anyLeft = true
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
