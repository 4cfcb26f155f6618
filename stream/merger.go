package stream

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// merger is one run of a merge. Each input has a goroutine, which takes its turn
// to send a whole batch.
type merger[T any] struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	group  *errgroup.Group
	to     *Emitter[T]

	turn    chan struct{} // guards what follows; it is not a mutex, because a wait for it must end with ctx
	inputs  map[string]*input[T]
	census  *census
	health  Health
	listed  bool      // some input has listed, so the pipelines can work
	suspect *input[T] // the input that has last ended with an error
}

type input[T any] struct {
	name     string
	pipeline Pipeline[T]
	cancel   context.CancelFunc
	stopped  chan struct{}

	health  Health
	listed  bool
	failure error          // why its last run has ended
	runs    *succession[T] // nil in a fixed merge, which keeps no copy of the objects
}

func newMerger[T any](ctx context.Context, out chan<- Event[T], census *census) *merger[T] {
	ctx, cancel := context.WithCancelCause(ctx)
	group, ctx := errgroup.WithContext(ctx)
	return &merger[T]{
		ctx: ctx, cancel: cancel, group: group, to: NewEmitter(ctx, out), turn: make(chan struct{}, 1),
		inputs: map[string]*input[T]{}, census: census,
	}
}

// close stops the inputs, which are still running if a callback has panicked.
func (m *merger[T]) close() {
	m.cancel(nil)
	_ = m.group.Wait()
}

func (m *merger[T]) inTurn(do func() error) error {
	if err := pipe.Send(m.ctx, m.turn, struct{}{}); err != nil {
		return err
	}
	defer func() { <-m.turn }()
	return do()
}

func (m *merger[T]) add(name string, p Pipeline[T]) *input[T] {
	in := &input[T]{name: name, pipeline: p}
	if m.census.table.hasRoster {
		in.runs = new(succession[T])
	}
	m.inputs[name] = in
	m.census.set(name, Health{})
	return in
}

// remove forgets a stopped input, and returns the events that take back all that it has sent.
func (m *merger[T]) remove(in *input[T]) []Event[T] {
	delete(m.inputs, in.name)
	m.census.remove(in.name)
	in.failure = nil
	events := withdrawal(&in.runs.told)
	for i := range events {
		events[i].Key.Origin = scope.JoinOrigins(in.name, events[i].Key.Origin)
	}
	return events
}

func (m *merger[T]) start(inputs []*input[T]) {
	for _, in := range inputs {
		ctx, cancel := context.WithCancel(scope.MergeInput(m.ctx, in.name))
		stopped := make(chan struct{})
		in.cancel, in.stopped = cancel, stopped
		m.group.Go(func() error {
			defer close(stopped)
			defer cancel()
			if err := m.run(ctx, in); ctx.Err() == nil {
				return err
			}
			return context.Cause(m.ctx) // nil if only this input was stopped
		})
	}
}

func stop[T any](inputs []*input[T]) {
	for _, in := range inputs {
		in.cancel()
	}
	for _, in := range inputs {
		<-in.stopped
	}
}

func (m *merger[T]) run(ctx context.Context, in *input[T]) (err error) {
	pipe.Repeat(ctx, func() bool {
		ended := in.pipeline.Batches(ctx, func(batch []Event[T]) error {
			err = m.inTurn(func() error { return m.forward(in, batch) })
			return err
		})
		if ended == nil || err != nil || ctx.Err() != nil {
			return false
		}
		err = m.inTurn(func() error { return m.fail(in, ended) })
		return err == nil && in.runs != nil
	})
	return err
}

func (m *merger[T]) forward(in *input[T], batch []Event[T]) error {
	if in.runs != nil {
		batch = in.runs.next(batch)
	}
	return m.pass(in, batch)
}

// fail handles an input that has ended with an error.
func (m *merger[T]) fail(in *input[T], err error) error {
	in.failure, m.suspect = fmt.Errorf("%s: %w", in.name, err), in
	switch {
	case misassembled(err):
		return in.failure
	case in.runs != nil:
		return m.pass(in, in.runs.interrupt(err))
	case !in.listed:
		return in.failure
	}
	return m.pass(in, []Event[T]{{Type: Stale, Err: err, Health: in.health.ended(err)}})
}

// pass sends a batch of one input.
func (m *merger[T]) pass(in *input[T], batch []Event[T]) error {
	before := in.health
	if m.adopt(in, batch); !in.health.same(before) {
		m.assess()
	}
	return m.send(batch)
}

// adopt gives the events of an input their origins, and notes its health.
func (m *merger[T]) adopt(in *input[T], batch []Event[T]) []Event[T] {
	for i := range batch {
		batch[i].Key.Origin = scope.JoinOrigins(in.name, batch[i].Key.Origin)
	}
	if n := len(batch); n > 0 && batch[n-1].Type.IsMarker() && !batch[n-1].Health.same(in.health) {
		in.health = batch[n-1].Health
		in.listed = in.listed || in.health.Usable()
		m.listed = m.listed || in.listed
		m.census.set(in.name, in.health)
	}
	return batch
}

func (m *merger[T]) assess() { m.health = m.census.health() }

// send uses the merge's context, so that stopping an input never cuts a batch short.
func (m *merger[T]) send(events []Event[T]) error {
	if !m.listed && m.suspect != nil && m.suspect.failure != nil && m.census.allAnswered() {
		return m.suspect.failure
	}
	for i := range events {
		if events[i].Type.IsMarker() {
			events[i].Health = m.health
		}
	}
	return m.to.sendAll(events)
}
