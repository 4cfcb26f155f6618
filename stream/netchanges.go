package stream

import "github.com/kubestream/kubestream/internal/equal"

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
	final         T     // the Final of that delete
}

func newNetChanges[T any]() netChanges[T] { return netChanges[T]{same: equal.For[T]()} }

func (n *netChanges[T]) add(ev *Event[T]) {
	change := n.byKey[ev.Key]
	if change != nil {
		change.folded = true
	} else {
		if n.byKey == nil {
			n.byKey = map[Key]*netChange[T]{}
		}
		change = new(netChange[T])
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
