package derive

import (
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
	return &Input[T]{pipeline: p, number: made.Add(1)}
}

// Get returns the object with this key. If there is none, the error is [ErrNotFound].
// If the object has never been decodable, the error is that of its Skipped event. If the key
// has a namespace and the input's objects have none, or the reverse, the error says so.
//
// If the input has not listed yet, Get returns some other error. The result of that call
// is discarded, so your function does not have to recognize the case.
func (in *Input[T]) Get(c *Context, key stream.Key) (T, error) {
	var none T
	if !c.mayRead(in.number) {
		return none, errNotListed
	}
	t := c.inputs.read(in).(*table[T])
	if !t.listed {
		c.holdFor(&t.listing)
		return none, errNotListed
	}
	// In a large table, the map costs more than all the rest of a read.
	r, ok := c.expected().(*row[T])
	if !ok || r.table != t || r.key != key {
		r = t.row(key)
	}
	c.read(&r.topic)
	if r.present {
		return r.object, nil
	}
	if !t.complete() {
		c.holdFor(&t.listing)
		return none, errNotListed
	}
	if err := t.skipped[key].err; err != nil {
		return none, err
	}
	return none, t.shapes.explainMiss(c, key)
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
	run     *run
	members []member // few, so a search is faster than a map
}

type member struct {
	definition
	running
}

// use adds an input to the set, and starts it if no other stage of the run has.
func (s *inputSet) use(def definition) running {
	if s.run.inputs[def] == nil {
		s.run.inputs[def] = def.start(s.run)
	}
	s.members = append(s.members, member{def, s.run.inputs[def]})
	return s.run.inputs[def]
}

// read returns an input that is up to date. Those in the set were settled before the first call.
func (s *inputSet) read(def definition) running {
	for _, in := range s.members {
		if in.definition == def {
			return in.running
		}
	}
	in := s.use(def)
	in.settle()
	return in
}

func (s *inputSet) settle() {
	for _, in := range s.members {
		in.settle()
	}
}

// health gives the reason of the first input that is stale.
func (s *inputSet) health() stream.Health {
	whole := stream.Health{Synced: true}
	for _, in := range s.members {
		part := in.health()
		whole.Synced = whole.Synced && part.Synced
		if whole.Err == nil {
			whole.Err = part.Err
		}
	}
	return whole
}
