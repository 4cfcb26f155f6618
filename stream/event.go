package stream

import (
	"cmp"
	"strconv"
	"strings"
)

// An Event is one step of a stream. Its values are shared with other readers and
// with later events, so treat them as read-only.
type Event[T any] struct {
	// Type says what has happened, and so which of the other fields are set.
	Type Type

	// Cause says why an object was Deleted, or how the stream came to be Synced.
	Cause Cause

	// Continues is true inside a batch: more events follow at once, and the view
	// is not a true one until they have been applied.
	Continues bool

	// Key names the object. A marker has only the Origin.
	Key Key

	// UID tells apart objects that have had the same key.
	UID string

	// Cursor is the moment that the view has reached, for Key.Origin.
	Cursor string

	// Object is the new state. For Deleted it is the state last delivered, so
	// whatever was done for that state can be undone.
	Object T

	// Old is, for Modified, the state last delivered.
	Old T

	// Final is, for Deleted, the last state known: what the server sent with the delete, or else
	// Object. It has passed every filter, except with the cause Filtered: then it is the state that failed.
	Final T

	// Err is the reason for Stale and for Skipped.
	Err error

	// Health is the health of the whole stream. Only markers change it, so the
	// events of a list still have the health from before the Synced that closes the list.
	Health Health
}

// String describes the event without its state, as in "deleted prod/web-0 (replaced)".
func (e Event[T]) String() string {
	text := e.Type.String()
	if e.Key != (Key{}) {
		text += " " + e.Key.String()
	}
	if e.Cause != 0 {
		text += " (" + e.Cause.String() + ")"
	}
	return text
}

// endsOrigin reports whether e is the last event of an input that has left a merge.
func (e *Event[T]) endsOrigin() bool { return e.Type == Progress && e.Cause == Detached }

// followHealth keeps the health of the last marker in last, and gives it to the other events.
// Readers call it, because a stage that sends without an Emitter may have left the health out.
func (e *Event[T]) followHealth(last *Health) {
	if e.Type.IsMarker() {
		*last = e.Health
	}
	e.Health = *last
}

// A Key names an object within a stream. To name a related object, start from a key that
// the stream gave you and use [Key.WithName], which keeps the origin. A lookup without the
// origin finds the object if only one member of the merge has it.
type Key struct {
	// Origin names the input of a merge that the object came from. It is empty otherwise.
	Origin    string
	Namespace string
	Name      string
}

// WithName returns the key of the object with this name in the same origin and namespace as k.
func (k Key) WithName(name string) Key {
	k.Name = name
	return k
}

// WithNamespace returns k in another namespace of the same origin. Pass "" for
// a cluster-scoped object, as in podKey.WithNamespace("").WithName(nodeName).
func (k Key) WithNamespace(namespace string) Key {
	k.Namespace = namespace
	return k
}

// String returns "origin:namespace/name", without the parts that are empty.
func (k Key) String() string {
	text := k.Name
	if k.Namespace != "" {
		text = k.Namespace + "/" + text
	}
	if k.Origin != "" {
		text = k.Origin + ":" + text
	}
	return text
}

// Compare orders keys by origin, then namespace, then name.
func (k Key) Compare(other Key) int {
	if order := cmp.Or(strings.Compare(k.Origin, other.Origin), strings.Compare(k.Namespace, other.Namespace)); order != 0 {
		return order
	}
	return strings.Compare(k.Name, other.Name)
}

// Type is the kind of an [Event].
type Type uint8

// The kinds of event.
const (
	// Added announces an object.
	Added Type = iota + 1
	// Modified gives an announced object a different state.
	Modified
	// Deleted withdraws an announced object.
	Deleted
	// Skipped reports an object that exists, but whose state is unknown because it cannot be
	// decoded. It keeps its last good state, if it had one. The event may be repeated.
	Skipped
	// Unskipped ends a skip: the object can be decoded again, or has gone. It has no UID and no
	// state. If the view changes too, that change comes first, in the same batch.
	Unskipped
	// Synced marks that an origin has caught up with the server, for the first time or again.
	Synced
	// Stale marks that the view of an origin may be out of date, as when it has lost the server. Err says why.
	// The view is kept, the stream is retrying, and changes may still come.
	Stale
	// Progress marks that only the cursor or the health has changed, or closes a batch.
	Progress
)

// IsChange reports whether t is Added, Modified or Deleted.
func (t Type) IsChange() bool { return t >= Added && t <= Deleted }

// IsMarker reports whether t is Synced, Stale or Progress.
func (t Type) IsMarker() bool { return t >= Synced && t <= Progress }

// String returns the name of t in lower case.
func (t Type) String() string {
	return name(int(t), "added", "modified", "deleted", "skipped", "unskipped", "synced", "stale", "progress")
}

// Cause is the reason for a Deleted or a Synced event. Other events have the zero Cause.
type Cause uint8

// The causes of Deleted.
const (
	// Removed means that the server deleted the object, or that it left the selector.
	Removed Cause = iota + 1
	// Missed means that the object was deleted while the stream was not watching. A later list no longer had it.
	Missed
	// Replaced means that an object with another UID took the name.
	Replaced
	// Filtered means that the object no longer passes a filter.
	Filtered
	// Detached means that the object's input left a merge. The Progress marker that
	// closes that batch has this cause too, and is the origin's last event.
	Detached
)

// The causes of Synced.
const (
	// Resumed means that the stream went on from its cursor. It has replayed all that it missed.
	Resumed Cause = iota + Detached + 1
	// Listed means that the view was checked against a full list.
	Listed
	// Reset means that the server went back in time. The view was listed again, and cursors start anew.
	Reset
)

// String returns the name of c in lower case, and "" for the zero Cause.
func (c Cause) String() string {
	return name(int(c), "removed", "missed", "replaced", "filtered", "detached", "resumed", "listed", "reset")
}

func name(n int, names ...string) string {
	switch {
	case n == 0:
		return ""
	case n <= len(names):
		return names[n-1]
	default:
		return strconv.Itoa(n)
	}
}
