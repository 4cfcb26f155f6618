package derive

import (
	"cmp"
	"errors"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// ErrNotFound is what Get returns if the input has listed and does not have the object.
var ErrNotFound = errors.New("not found")

// errNotListed reaches only calls whose results are discarded.
var errNotListed = errors.New("the input has not listed yet")

// An Input is a pipeline whose objects your functions can read. Like a pipeline it holds
// no state, so it may be used in any number of joins.
type Input[T any] struct {
	pipeline stream.Pipeline[T]
	number   uint64
}

// From makes an input of p. A join starts p when it first reads the input, and runs it once,
// however many calls read it. If p comes straight from [Map], [FlatMap] or [Group], the two
// joins run as one: an input that both read runs once, and both see it at the same moment.
//
// If p fails, the join ends with its error. The exception is an input that is first read after
// the join has synced, and fails before it has listed: the join goes Stale and runs p again,
// unless the error is a mistake in the program.
func From[T any](p stream.Pipeline[T]) *Input[T] {
	pipe.NotNil("derive.From", p == nil)
	return &Input[T]{pipeline: p, number: lastNumber.Add(1)}
}

// Get returns the object with this key. If there is none, the error is [ErrNotFound].
// If the object has never been decodable, the error is that of its Skipped event. If the key
// has a namespace and the input's objects have none, or the reverse, the error says so.
// After a merge the key may lack its origin. If several members then have such an object,
// the error wraps [stream.ErrAmbiguous].
//
// If the input, or the member that would hold the object, has not listed yet, Get returns some other
// error. The result of that call is discarded, so your function does not have to recognize the case.
func (in *Input[T]) Get(c *Context, key stream.Key) (T, error) {
	var none T
	if !c.mayRead(in.number) {
		return none, errNotListed
	}
	state := c.inputs.read(in).(*inputState[T])
	if !state.listed {
		c.holdFor(&state.listing)
		return none, errNotListed
	}
	if key.Origin != c.subject.Origin || key.Namespace != "" && key.Namespace != c.subject.Namespace {
		c.inputs.pool(in)
	}
	// Try the row that the last call read at this point. In a large input, the map costs more than all the rest of a read.
	r, ok := c.expected().(*row[T])
	if !ok || r.state != state || r.key != key {
		r = state.row(key)
	}
	c.read(&r.topic)
	if r.present {
		return r.object, nil
	}
	key, err := state.locate(c, key)
	if found := state.rows[key]; found != nil && found.present {
		return found.object, nil
	}
	if err := cmp.Or(err, state.skipped[key].err); err != nil {
		return none, err
	}
	if !state.last.For(key).Synced {
		c.holdForMember(&state.listing)
		return none, errNotListed
	}
	return none, state.shapes.explainMiss(c, key)
}

// A definition is an Input or an OnDemandInput of any type.
type definition interface{ start(*run) running }

// running is the state of a definition in one run.
type running interface {
	// settle brings the input up to date, if it is itself a join.
	settle()

	// health is what the input adds to the health of a stage that reads it.
	health() stream.Health
}

// An inputSet holds the inputs that one stage has read so far.
type inputSet struct {
	run  *run
	used []usedInput // the main input first; they are few, so a search is faster than a map

	allPooled bool // also those that are read later

	// The last result of health is kept, because a new value with members would reach the reader as an event.
	whole  stream.Health
	listed bool // the argument that gave it
	valid  bool // no input has changed since
}

type usedInput struct {
	definition
	running
	last   stream.Health
	pooled bool // some result depends on other members of this input than the one that its key names
}

// use adds an input to the set, and starts it if no other stage of the run has.
func (s *inputSet) use(def definition) running {
	if s.run.inputs[def] == nil {
		s.run.inputs[def] = def.start(s.run)
	}
	s.used = append(s.used, usedInput{definition: def, running: s.run.inputs[def], pooled: s.allPooled})
	s.valid = false
	return s.run.inputs[def]
}

// read returns an input that is up to date. Those in the set were settled before the first call.
func (s *inputSet) read(def definition) running {
	for _, in := range s.used {
		if in.definition == def {
			return in.running
		}
	}
	in := s.use(def)
	in.settle()
	return in
}

func (s *inputSet) settle() {
	for _, in := range s.used {
		in.settle()
	}
}

// pool makes the health of every result depend on all members of an input, or of every input if def is nil.
func (s *inputSet) pool(def definition) {
	s.allPooled = s.allPooled || def == nil
	for i := range s.used {
		if in := &s.used[i]; !in.pooled && (s.allPooled || in.definition == def) {
			in.pooled, s.valid = true, false
		}
	}
}

// health gives the reason of the first input that is stale. The argument says whether the results have had their first list.
func (s *inputSet) health(listed bool) stream.Health {
	for i := range s.used {
		in := &s.used[i]
		if now := in.health(); !now.Equal(in.last) {
			in.last, s.valid = now, false
		}
	}
	if s.valid && listed == s.listed {
		return s.whole
	}
	for i, in := range s.used {
		if in.pooled {
			in.last = in.last.Pooled()
		}
		if i == 0 { // the main input
			s.whole = in.last
		} else {
			s.whole = s.whole.And(in.last)
		}
	}
	if !listed {
		s.whole = s.whole.And(stream.Health{})
	}
	s.listed, s.valid = listed, true
	return s.whole
}
