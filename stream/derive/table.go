package derive

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A table is the state of an Input in one run: its objects, and who has read which.
type table[T any] struct {
	status
	run  *run
	join settler // set if the input is a join that runs as part of this one

	rows      map[stream.Key]*row[T]
	firstList []*row[T]           // in their order, until the next batch
	skipped   map[stream.Key]skip // the undecodable objects
	listing   topic               // read by the calls that wait for the input, or one of its members, to list
	indexes   map[any]any         // from an *Index to its *buckets
	observers []observer[T]
	shapes    keyShapes
	merged    bool // some event has had an origin
}

type status struct {
	listed bool          // the input has been usable once
	last   stream.Health // of the last marker
	cursor string        // of the empty origin
}

// A row exists while its object does, or while some call has read its key.
type row[T any] struct {
	topic
	table   *table[T]
	key     stream.Key
	present bool
	uid     string
	object  T
}

type skip struct {
	uid string
	err error
}

// An observer sees each event before the table applies it. The row is nil unless the event is a change.
type observer[T any] func(ev *stream.Event[T], before *row[T])

func (in *Input[T]) start(r *run) running {
	t := &table[T]{run: r, rows: map[stream.Key]*row[T]{}, skipped: map[stream.Key]skip{}, indexes: map[any]any{}}
	f := r.newFeed(feedID{input: in})
	follow(f, adopting(f, in.pipeline, t), t.apply, t.ended)
	return t
}

func (t *table[T]) settle() {
	if t.join != nil {
		t.join.settle()
	}
}

// health ignores that the input has not listed, since the results that need it are held back.
func (t *table[T]) health() stream.Health {
	if !t.listed {
		return stream.Health{Synced: true, Err: t.last.Err}
	}
	return t.last
}

// locate is for a key that has no row. It returns the key with the origin of the member that has the object.
func (t *table[T]) locate(c *Context, key stream.Key) (stream.Key, error) {
	if !t.merged && key.Origin == "" || t.skipped[key].err != nil {
		return key, nil
	}
	var asked, elsewhere bool
	found, err := t.last.Locate(key, func(k stream.Key) bool {
		asked, elsewhere = true, elsewhere || k != key
		r := t.rows[k]
		return r != nil && r.present || t.skipped[k].err != nil
	})
	if !asked || elsewhere {
		c.read(&t.row(withoutOrigin(key)).topic)
	}
	return found, err
}

// withoutOrigin returns the key of the row whose readers want an object of any member.
func withoutOrigin(key stream.Key) stream.Key {
	key.Origin = ""
	return key
}

func (t *table[T]) row(key stream.Key) *row[T] {
	r := t.rows[key]
	if r == nil {
		r = &row[T]{table: t, key: key}
		r.owner, t.rows[key] = r, r
	}
	return r
}

func (r *row[T]) release() {
	if !r.present && r.unread() {
		delete(r.table.rows, r.key)
	}
}

// observe shows see what the table has now, and from then on every event.
func (t *table[T]) observe(see observer[T]) {
	var ev stream.Event[T]
	rows := maps.Values(t.rows)
	if t.firstList != nil {
		// A list is sorted. In that order, indexes and results cost far fewer misses of the CPU's cache.
		rows = slices.Values(t.firstList)
	}
	for r := range rows {
		if r.present {
			// The row is shown as it was before its Added event.
			ev = stream.Event[T]{Type: stream.Added, Key: r.key, UID: r.uid, Object: r.object}
			r.present = false
			see(&ev, r)
			r.present = true
		}
	}
	for key, s := range t.skipped {
		ev = stream.Event[T]{Type: stream.Skipped, Key: key, UID: s.uid, Err: s.err}
		see(&ev, nil)
	}
	t.observers = append(t.observers, see)
}

func (t *table[T]) apply(batch []stream.Event[T]) {
	before, wasEmpty := t.last, len(t.rows) == 0
	t.firstList = nil
	for i := range batch {
		known := len(t.rows)
		if r := t.applyEvent(&batch[i]); wasEmpty && len(t.rows) > known {
			t.firstList = append(t.firstList, r)
		}
	}
	if t.listed = t.listed || t.last.Usable(); t.listed && !before.Equal(t.last) {
		t.listing.wake()
	}
}

// applyEvent returns the row of a change, and otherwise nil.
func (t *table[T]) applyEvent(ev *stream.Event[T]) (r *row[T]) {
	if ev.Type.IsChange() {
		r = t.row(ev.Key)
	}
	for _, see := range t.observers {
		see(ev, r)
	}
	if ev.Key.Origin == "" {
		t.cursor = cmp.Or(ev.Cursor, t.cursor)
	} else if t.merged = true; !ev.Type.IsMarker() {
		if anyOrigin := t.rows[withoutOrigin(ev.Key)]; anyOrigin != nil {
			anyOrigin.wake()
		}
	}

	switch ev.Type {
	case stream.Added, stream.Modified:
		r.present, r.uid, r.object = true, ev.UID, ev.Object
		t.shapes.add(ev.Key)
		r.wake()
	case stream.Deleted:
		var none T
		r.present, r.uid, r.object = false, "", none
		r.wake()
		t.run.releaseLater(&r.topic)
	case stream.Skipped, stream.Unskipped:
		if ev.Type == stream.Unskipped {
			delete(t.skipped, ev.Key)
		} else {
			t.skipped[ev.Key] = skip{ev.UID, ev.Err}
		}
		if absent := t.rows[ev.Key]; absent != nil && !absent.present {
			absent.wake()
		}
	default:
		t.last = ev.Health
	}
	return r
}

func (t *table[T]) ended(err error) (again bool) {
	switch {
	case err == nil && t.listed:
		return false
	case t.listed || t.join != nil || !t.run.synced || pipe.IsMistake(err):
		t.run.stop(cmp.Or(err, errEndedEarly))
		return false
	}
	// A merge may have delivered some of its objects, and the next run will announce them again.
	for key, r := range t.rows {
		if r.present {
			t.applyEvent(&stream.Event[T]{Type: stream.Deleted, Cause: stream.Missed, Key: key, UID: r.uid, Object: r.object})
		}
	}
	for key := range t.skipped {
		t.applyEvent(&stream.Event[T]{Type: stream.Unskipped, Key: key})
	}
	t.last = stream.Health{Err: cmp.Or(err, errEndedEarly)}
	return true
}
