package derive

import (
	"cmp"
	"slices"

	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// results holds what the jobs of a stage have produced, and what its reader has been told.
type results[B any] struct {
	same   func(a, b B) bool
	meters scope.Meters

	byKey      map[stream.Key]*result[B]
	skipped    map[stream.Key]*resultSkip
	unreported map[stream.Key]*resultSkip // those of skipped that have changed since the last batch
	touched    []*result[B]               // may differ from what the reader has
	started    bool                       // the first batch has been taken
}

// A result is one key of the output. Several jobs of a FlatMap may claim it.
type result[B any] struct {
	key     stream.Key
	claims  []*claim[B] // in the order of their jobs' keys; the first is the owner's
	touched bool
	cause   stream.Cause // why a claim was last withdrawn

	// What the reader has.
	delivered bool
	uid       string
	object    B
}

// A resultSkip holds the two reasons for which a key of the results can be skipped.
type resultSkip struct {
	skip          // of the main input's object; its err is nil if that can be decoded
	unnamed  bool // the job has produced a key without a name
	reported bool // the reader has had a Skipped event
}

// A claim is what one job has produced for one key.
type claim[B any] struct {
	job     *job[B]
	result  *result[B]
	object  B
	renewed bool // the job's present call has produced it again
}

// replace makes these the claims of j, and withdraws its others for this cause.
func (rs *results[B]) replace(j *job[B], produced []keyed[B], cause stream.Cause) {
	wasUnnamed := j.unnamed
	j.unnamed = false
	for i := range produced {
		if produced[i].key.Name == "" {
			j.unnamed = true
			continue
		}
		c := rs.claim(j, produced[i].key)
		c.object, c.renewed = produced[i].object, true
		rs.touch(c.result)
	}
	if j.unnamed != wasUnnamed {
		rs.skipOf(j.key).unnamed = j.unnamed
	}

	kept := j.claims[:0]
	for _, c := range j.claims {
		if c.renewed {
			c.renewed = false
			kept = append(kept, c)
			continue
		}
		r := c.result
		at, _ := r.find(j)
		r.claims = slices.Delete(r.claims, at, at+1)
		r.cause = cause
		rs.touch(r)
	}
	clear(j.claims[len(kept):])
	j.claims = kept
}

// claim returns the claim of j to a key, and makes it if there is none.
func (rs *results[B]) claim(j *job[B], key stream.Key) *claim[B] {
	if len(j.claims) > 0 && j.claims[0].result.key == key {
		return j.claims[0]
	}
	r := rs.byKey[key]
	if r == nil {
		r = &result[B]{key: key}
		rs.byKey[key] = r
	}
	at, found := r.find(j)
	if !found {
		c := &claim[B]{job: j, result: r}
		r.claims = slices.Insert(r.claims, at, c)
		j.claims = append(j.claims, c)
	}
	return r.claims[at]
}

func (r *result[B]) find(j *job[B]) (at int, found bool) {
	return slices.BinarySearchFunc(r.claims, j, func(c *claim[B], j *job[B]) int { return c.job.key.Compare(j.key) })
}

// touch notes that a result may have changed.
func (rs *results[B]) touch(r *result[B]) {
	if !r.touched {
		r.touched = true
		rs.touched = append(rs.touched, r)
	}
	if rs.started || len(r.claims) > 0 {
		return
	}
	// The first batch may be held back for long, and the results that come and go meanwhile must not pile up.
	delete(rs.byKey, r.key)
	if len(rs.touched) > 2*len(rs.byKey) {
		rs.dropUnclaimed()
	}
}

func (rs *results[B]) dropUnclaimed() {
	rs.touched = slices.DeleteFunc(rs.touched, func(r *result[B]) bool { return len(r.claims) == 0 })
}

// skipOf returns the skip of a key, for the caller to change.
func (rs *results[B]) skipOf(key stream.Key) *resultSkip {
	s := cmp.Or(rs.skipped[key], new(resultSkip))
	rs.skipped[key], rs.unreported[key] = s, s
	return s
}

func (rs *results[B]) appendSkips(batch []stream.Event[B]) []stream.Event[B] {
	for key, s := range rs.unreported {
		ev := stream.Event[B]{Type: stream.Skipped, Key: key, UID: s.uid, Err: s.err}
		if r := rs.byKey[key]; r != nil {
			ev.UID = r.uid
		}
		if ev.Err == nil && s.unnamed {
			ev.Err = errNoName
		}
		if ev.Err != nil {
			batch = append(batch, ev)
			s.reported = true
			continue
		}
		delete(rs.skipped, key)
		if s.reported {
			batch = append(batch, stream.Event[B]{Type: stream.Unskipped, Key: key})
		}
	}
	clear(rs.unreported)
	return batch
}

// appendChanges adds what the reader has not been told yet to an empty batch.
func (rs *results[B]) appendChanges(batch []stream.Event[B], cursor string) []stream.Event[B] {
	if !rs.started {
		rs.started = true
		rs.dropUnclaimed()
		batch = slices.Grow(batch, len(rs.touched)+1)
	}
	for _, r := range rs.touched {
		batch = rs.deliver(batch, r)
	}
	rs.touched = emptied(rs.touched)
	if len(rs.unreported) > 0 {
		batch = rs.appendSkips(batch)
	}
	for i := range batch {
		if batch[i].Key.Origin == "" { // the cursor is that of the empty origin
			batch[i].Cursor = cursor
		}
	}
	if len(batch) > 1 {
		stream.SortBatch(batch)
	}
	return batch
}

// deliver adds the events that bring the reader up to date with one result.
func (rs *results[B]) deliver(batch []stream.Event[B], r *result[B]) []stream.Event[B] {
	r.touched = false
	if r.delivered && (len(r.claims) == 0 || r.claims[0].job.uid != r.uid) {
		r.delivered = false
		batch = append(batch, stream.Event[B]{
			Type: stream.Deleted, Cause: cmp.Or(r.cause, stream.Removed), Key: r.key, UID: r.uid, Object: r.object, Final: r.object,
		})
	}
	if len(r.claims) == 0 {
		delete(rs.byKey, r.key)
		return batch
	}

	owner := r.claims[0]
	switch {
	case !r.delivered:
		batch = append(batch, stream.Event[B]{Type: stream.Added, Key: r.key, UID: owner.job.uid, Object: owner.object})
	case rs.same(r.object, owner.object):
		owner.object = r.object // so that only one of the two stays in memory
		rs.meters.Add(scope.Suppressed, 1)
		return batch
	default:
		batch = append(batch, stream.Event[B]{Type: stream.Modified, Key: r.key, UID: r.uid, Object: owner.object, Old: r.object})
	}
	r.delivered, r.uid, r.object = true, owner.job.uid, owner.object
	return batch
}
