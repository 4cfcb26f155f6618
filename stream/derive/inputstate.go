package derive

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// An inputState is the state of an Input in one run: its objects, and who has read which.
type inputState[T any] struct {
	status
	run  *run
	join settler // set if the input is a join that runs as part of this one

	rows      map[stream.Key]*row[T]
	firstList []*row[T]           // the rows of the first batch in their order, until the next batch
	skipped   map[stream.Key]skip // the undecodable objects
	listing   topic               // read by the calls that wait for the input, or one of its members, to list
	indexes   map[any]any         // from an *Index to its *buckets
	observers []observer[T]
	shapes    keyShapes
	merged    bool // some event has had an origin
}

// A status is the part of an inputState that does not depend on its type.
type status struct {
	listed bool          // the input has been usable once
	last   stream.Health // of the last marker
	cursor string        // of the empty origin
}

// A row exists while its object does, or while some call has read its key.
type row[T any] struct {
	topic
	state   *inputState[T]
	key     stream.Key
	present bool
	uid     string
	object  T
}

type skip struct {
	uid string
	err error
}

// An observer sees each event before the state applies it. The row is nil unless the event is a change.
type observer[T any] func(ev *stream.Event[T], before *row[T])

func (in *Input[T]) start(r *run) running {
	s := &inputState[T]{run: r, rows: map[stream.Key]*row[T]{}, skipped: map[stream.Key]skip{}, indexes: map[any]any{}}
	f := r.newFollower(inputID{input: in})
	follow(f, inviting(f, in.pipeline, s), s.apply, s.ended)
	return s
}

func (s *inputState[T]) settle() {
	if s.join != nil {
		s.join.settle()
	}
}

// health ignores that the input has not listed, since the results that need it are held back.
func (s *inputState[T]) health() stream.Health {
	if !s.listed {
		return stream.Health{Synced: true, Err: s.last.Err}
	}
	return s.last
}

// locate is for a key that has no row. It returns the key with the origin of the member that has the object.
func (s *inputState[T]) locate(c *Context, key stream.Key) (stream.Key, error) {
	if !s.merged && key.Origin == "" || s.skipped[key].err != nil {
		return key, nil
	}
	var asked, elsewhere bool
	found, err := s.last.Locate(key, func(k stream.Key) bool {
		asked = true
		elsewhere = elsewhere || k != key
		r := s.rows[k]
		return r != nil && r.present || s.skipped[k].err != nil
	})
	if !asked || elsewhere { // then an object with another origin may become the answer
		c.read(&s.row(withoutOrigin(key)).topic)
	}
	return found, err
}

// withoutOrigin returns the key of the row whose readers want an object of any member.
func withoutOrigin(key stream.Key) stream.Key {
	key.Origin = ""
	return key
}

func (s *inputState[T]) row(key stream.Key) *row[T] {
	r := s.rows[key]
	if r == nil {
		r = &row[T]{state: s, key: key}
		r.owner = r
		s.rows[key] = r
	}
	return r
}

func (r *row[T]) release() {
	if !r.present && r.unread() {
		delete(r.state.rows, r.key)
	}
}

// observe calls notify for each object and each skip that there is now, and from then on with every event.
func (s *inputState[T]) observe(notify observer[T]) {
	var ev stream.Event[T]
	rows := maps.Values(s.rows)
	if s.firstList != nil {
		// A list is sorted. In that order, indexes and results cost far fewer misses of the CPU's cache.
		rows = slices.Values(s.firstList)
	}
	for r := range rows {
		if r.present {
			// The row is shown as it was before its Added event.
			ev = stream.Event[T]{Type: stream.Added, Key: r.key, UID: r.uid, Object: r.object}
			r.present = false
			notify(&ev, r)
			r.present = true
		}
	}
	for key, skipped := range s.skipped {
		ev = stream.Event[T]{Type: stream.Skipped, Key: key, UID: skipped.uid, Err: skipped.err}
		notify(&ev, nil)
	}
	s.observers = append(s.observers, notify)
}

func (s *inputState[T]) apply(batch []stream.Event[T]) {
	before, wasEmpty := s.last, len(s.rows) == 0
	s.firstList = nil
	for i := range batch {
		known := len(s.rows)
		r := s.applyEvent(&batch[i])
		if wasEmpty && len(s.rows) > known {
			s.firstList = append(s.firstList, r)
		}
	}
	s.listed = s.listed || s.last.Usable()
	if s.listed && !before.Equal(s.last) {
		s.listing.wake()
	}
}

// applyEvent returns the row of a change, and otherwise nil.
func (s *inputState[T]) applyEvent(ev *stream.Event[T]) (r *row[T]) {
	if ev.Type.IsChange() {
		r = s.row(ev.Key)
	}
	for _, notify := range s.observers {
		notify(ev, r)
	}
	if ev.Key.Origin == "" {
		s.cursor = cmp.Or(ev.Cursor, s.cursor)
	} else {
		s.merged = true
		if anyOrigin := s.rows[withoutOrigin(ev.Key)]; anyOrigin != nil && !ev.Type.IsMarker() {
			anyOrigin.wake()
		}
	}

	switch ev.Type {
	case stream.Added, stream.Modified:
		r.present, r.uid, r.object = true, ev.UID, ev.Object
		s.shapes.add(ev.Key)
		r.wake()
	case stream.Deleted:
		var none T
		r.present, r.uid, r.object = false, "", none
		r.wake()
		s.run.releaseLater(&r.topic)
	case stream.Skipped, stream.Unskipped:
		if ev.Type == stream.Unskipped {
			delete(s.skipped, ev.Key)
		} else {
			s.skipped[ev.Key] = skip{ev.UID, ev.Err}
		}
		if absent := s.rows[ev.Key]; absent != nil && !absent.present {
			absent.wake()
		}
	default:
		s.last = ev.Health
	}
	return r
}

// ended decides what becomes of the join when the input's pipeline has returned.
func (s *inputState[T]) ended(err error) (again bool) {
	switch {
	case err == nil && s.listed:
		return false
	case s.listed || s.join != nil || !s.run.synced || pipe.IsMistake(err):
		s.run.stop(cmp.Or(err, errEndedEarly))
		return false
	}
	// A merge may have delivered some of its objects, and the next run will announce them again.
	for key, r := range s.rows {
		if r.present {
			s.applyEvent(&stream.Event[T]{Type: stream.Deleted, Cause: stream.Missed, Key: key, UID: r.uid, Object: r.object})
		}
	}
	for key := range s.skipped {
		s.applyEvent(&stream.Event[T]{Type: stream.Unskipped, Key: key})
	}
	s.last = stream.Health{Err: cmp.Or(err, errEndedEarly)}
	return true
}
