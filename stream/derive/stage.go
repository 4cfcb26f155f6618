package derive

import (
	"errors"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// A settler is a stage of any type.
type settler interface{ settle() }

// A stage is one Map, FlatMap or Group in one run.
type stage[B any] struct {
	// The form sets these. It is the part that differs between Map, FlatMap and Group.
	main    *status
	begin   func()                                // schedules the jobs, now and from now on; nil once called
	compute func(*Context, *job[B]) (exists bool) // calls the user's function, and yields its results

	inputs      inputSet
	context     Context
	jobs        map[stream.Key]*job[B]
	due         []*job[B]
	held        int // the number of jobs that are held back
	needsMember int // the number that wait for a member of a merge
	yielded     []keyed[B]

	results results[B]
	markers markers
	batch   []stream.Event[B]
	send    func([]stream.Event[B])

	round    uint64 // the last round in which the stage has settled
	settling bool
}

// A job computes the results of one object or one group.
type job[B any] struct {
	stage  *stage[B]
	key    stream.Key
	uid    string // for its results
	reads  []*edge
	claims []*claim[B]

	due, held, needsMember bool
	unnamed                bool // it has produced a key without a name
}

type keyed[B any] struct {
	key    stream.Key
	object B
}

var (
	errCycle  = pipe.Mistake("derive: a join reads its own results, directly or through other joins")
	errNoName = errors.New("derive: the object has produced a result whose key has no name")
)

func newStage[B any](r *run, form func(*stage[B]), send func([]stream.Event[B])) *stage[B] {
	s := &stage[B]{
		inputs: inputSet{run: r},
		jobs:   map[stream.Key]*job[B]{},
		results: results[B]{
			same: equal.For[B](), meters: scope.Of(r.ctx).Meters(),
			byKey: map[stream.Key]*result[B]{}, skipped: map[stream.Key]*resultSkip{}, unreported: map[stream.Key]*resultSkip{},
		},
		send: send,
	}
	s.context.inputs = &s.inputs
	form(s)
	return s
}

func (s *stage[B]) schedule(key stream.Key) {
	j := s.jobs[key]
	if j == nil {
		j = &job[B]{stage: s, key: key}
		s.jobs[key] = j
	}
	j.wake()
}

func (j *job[B]) wake() {
	if !j.due {
		j.due = true
		j.stage.due = append(j.stage.due, j)
	}
}

// drop withdraws the results of a job whose object or group has gone.
func (s *stage[B]) drop(key stream.Key, cause stream.Cause) {
	j := s.jobs[key]
	if j == nil {
		return
	}
	delete(s.jobs, key)
	for _, e := range j.reads {
		e.unlink(s.inputs.run)
	}
	s.results.replace(j, nil, cause)
	s.setHeld(j, false, false)
	j.due = false
}

func (s *stage[B]) setHeld(j *job[B], held, needsMember bool) {
	s.held += oneIf(held) - oneIf(j.held)
	s.needsMember += oneIf(needsMember) - oneIf(j.needsMember)
	j.held, j.needsMember = held, needsMember
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// settle brings the stage's inputs up to date, runs the jobs that are due, and sends what has changed.
func (s *stage[B]) settle() {
	r := s.inputs.run
	if s.settling {
		r.stop(errCycle)
	}
	if s.round == r.round {
		return
	}
	s.round, s.settling = r.round, true
	defer func() { s.settling = false }()

	s.inputs.settle()
	if s.begin != nil && s.main.listed {
		s.begin()
		s.begin = nil
	}
	for _, j := range s.due {
		if j.due && r.ctx.Err() == nil {
			s.call(j)
		}
	}
	s.due = emptied(s.due)
	if r.ctx.Err() == nil {
		s.publish()
	}
}

func (s *stage[B]) call(j *job[B]) {
	c := &s.context
	c.begin(j, j.key, j.reads)
	exists := s.compute(c, j)
	j.reads = c.end()
	j.due = false
	s.setHeld(j, c.held, c.needsMember)
	switch {
	case j.held || j.needsMember: // the previous results stand
	case exists:
		s.results.replace(j, s.yielded, stream.Filtered)
	default:
		s.drop(j.key, stream.Removed)
	}
	s.yielded = emptied(s.yielded)
}

func (s *stage[B]) yield(key stream.Key, object B) {
	if subject := &s.context.subject; key.Origin != subject.Origin || key.Namespace != subject.Namespace {
		s.inputs.pool(nil) // the key no longer says which members the result depends on
	}
	s.yielded = append(s.yielded, keyed[B]{key, object})
}

// publish sends the changes and the markers of this round, as one batch.
func (s *stage[B]) publish() {
	before := s.markers.cursor
	if s.begin == nil && s.held == 0 {
		if s.needsMember == 0 {
			s.markers.advance(s.main.cursor)
		}
		s.markers.list()
	}
	batch, cursor := s.batch, s.markers.cursor
	if s.markers.listed {
		batch = s.results.appendChanges(batch, cursor)
	}
	changes := len(batch)
	batch = appendMarkers(batch, &s.markers, s.inputs.health(s.markers.listed))

	// A single change needs no batch if it carries the cursor.
	alone := changes == 1 && batch[0].Cursor == cursor
	if len(batch) == changes && !alone && (changes > 0 || cursor != before) {
		batch = append(batch, stream.Event[B]{Type: stream.Progress, Cursor: cursor, Health: s.markers.health})
	}
	for i := range batch {
		batch[i].Continues = i < len(batch)-1
	}
	if len(batch) > 0 {
		s.send(batch)
	}
	s.batch = emptied(batch)
}

// emptied returns a slice to reuse. It lets go of a large one, so that a list leaves no memory behind.
func emptied[E any](s []E) []E {
	const keep = 256
	if cap(s) > keep {
		return nil
	}
	clear(s)
	return s[:0]
}
