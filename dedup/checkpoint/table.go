package checkpoint

import (
	"errors"
	"slices"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// mostTracked bounds what is remembered of single changes: those that wait for
// the reader, and those that wait for a save. Beyond it only their sum counts.
const mostTracked = 10_000

var errUndecodable = errors.New("the object cannot be decoded")

// A table is what one source has said, up to the cursor that has reached the reader. The source is usually
// ahead of that cursor. Its later changes wait as steps, so that a restart gets them from the server one by one.
//
// The mutex of its owner guards it.
type table[T any] struct {
	tableStatus
	owner  *tables
	origin string
	rows   stream.View[T] // its keys have no origin

	steps   []step[T]
	waiting int                     // the number of steps and of their changes
	changed map[stream.Key]struct{} // since the last save; nil if all rows must be saved
}

// A step is a batch of dedup's events, or one event outside any.
type step[T any] struct {
	cursor  string
	changes []change[T]
}

// A change is the part of an event that a table needs.
type change[T any] struct {
	kind                 stream.Type
	namespace, name, uid string
	state                T
}

// anyTable is a table of any type.
type anyTable interface {
	status() *tableStatus
	size() int
	uid(stream.Key) string
	advance(cursor string)
	draft(whole bool) tableDraft
	markSaved()
}

type tableStatus struct {
	identity   identity         // as it was loaded
	describer  source.Describer // nil until a source has attached
	running    bool
	resumable  bool // it was loaded with a cursor
	unreadable bool // some saved state does not fit its type any more
	played     bool // the source has sent the saved rows
}

func (s *tableStatus) status() *tableStatus { return s }

func (t *table[T]) size() int                 { return t.rows.Len() }
func (t *table[T]) uid(key stream.Key) string { return t.rows.UID(key) }
func (t *table[T]) markSaved()                { t.changed = map[stream.Key]struct{}{} }
func (t *table[T]) markPlayed()               { t.owner.locked(func() { t.played = true }) }
func (t *table[T]) detach()                   { t.owner.locked(func() { t.running = false }) }

// note is called before the step's last event is sent, so the reader cannot get there first.
func (t *table[T]) note(next step[T]) {
	t.owner.locked(func() {
		t.steps, t.waiting = append(t.steps, next), t.waiting+1+len(next.changes)
		// After Coalesce the reader may be any distance behind, and gets only net changes anyway.
		for t.waiting > mostTracked && len(t.steps) > 1 {
			t.applySteps(1)
		}
	})
}

// advance applies the steps up to a cursor that has reached the reader.
func (t *table[T]) advance(cursor string) {
	n := slices.IndexFunc(t.steps, func(s step[T]) bool { return s.cursor == cursor })
	for n >= 0 && n+1 < len(t.steps) && t.steps[n+1].cursor == cursor {
		n++
	}
	t.applySteps(n + 1)
}

func (t *table[T]) applySteps(n int) {
	for _, s := range t.steps[:n] {
		for _, c := range s.changes {
			key := stream.Key{Namespace: c.namespace, Name: c.name}
			t.rows.Apply(stream.Event[T]{Type: c.kind, Key: key, UID: c.uid, Object: c.state, Err: errUndecodable})
			if len(t.changed) == mostTracked {
				t.changed = nil
			} else if t.changed != nil {
				t.changed[key] = struct{}{}
			}
		}
		t.rows.Apply(stream.Event[T]{Type: stream.Progress, Cursor: s.cursor})
		t.waiting -= 1 + len(s.changes)
		t.owner.unsaved[t.origin] = struct{}{}
	}
	clear(t.steps[:n])
	t.steps = t.steps[n:]
}

// draft copies the rows that have changed, or all of them.
func (t *table[T]) draft(whole bool) tableDraft {
	head := tableHead{Origin: t.origin, identity: t.identity, Cursor: t.rows.Cursor(""), Whole: whole || t.changed == nil}
	if t.describer != nil {
		head.identity = t.identity.withSource(t.describer.Describe()) // a CA may have been added
	}
	for range t.rows.AllSkipped() {
		head.Cursor = "" // only a list can tell whether the next program decodes the object
		break
	}
	d := &rowsDraft[T]{head: head, same: equal.For[T]()}
	if head.Whole {
		d.rows = t.rows.Clone()
		return d
	}
	d.rows = new(stream.View[T])
	for key := range t.changed {
		if state, ok := t.rows.Get(key); ok {
			d.rows.Apply(stream.Event[T]{Type: stream.Added, Key: key, UID: t.rows.UID(key), Object: state})
		} else {
			d.removed = append(d.removed, key)
		}
	}
	return d
}
