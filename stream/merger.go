package stream

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// The delays before an input that failed to start is run again.
const (
	firstRestart = 2 * time.Second
	lastRestart  = time.Minute
)

// merger is one run of a merge. Each input has a goroutine, which takes its turn
// to send a whole batch.
type merger[T any] struct {
	ctx        context.Context
	cancel     context.CancelCauseFunc
	group      *errgroup.Group
	to         *Emitter[T]
	detachable bool

	turn     chan struct{} // guards what follows; it is not a mutex, because a wait for it must end with ctx
	inputs   map[string]*input[T]
	unsynced int // how many of the inputs
	failing  map[*input[T]]struct{}
	worst    *input[T] // the failing input with the first name; nil if that is not known
	roster   Health
	health   Health
	started  bool // the whole has been synced once
}

type input[T any] struct {
	name     string
	pipeline Pipeline[T]
	stop     context.CancelFunc
	stopped  chan struct{}

	health    Health
	failure   error
	announced bool    // it has sent a change or a skip
	nested    bool    // it has sent an event with an origin of its own
	synced    bool    // it has been synced once
	failed    bool    // the merge has made a Stale of its error, and that still holds
	view      View[T] // kept only if the input can be detached
}

func newMerger[T any](ctx context.Context, out chan<- Event[T]) *merger[T] {
	ctx, cancel := context.WithCancelCause(ctx)
	group, ctx := errgroup.WithContext(ctx)
	return &merger[T]{
		ctx: ctx, cancel: cancel, group: group, to: NewEmitter(ctx, out), turn: make(chan struct{}, 1),
		inputs: map[string]*input[T]{}, failing: map[*input[T]]struct{}{},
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
	in := &input[T]{name: name, pipeline: p, stopped: make(chan struct{})}
	m.inputs[name] = in
	m.unsynced++
	return in
}

func (m *merger[T]) remove(in *input[T]) {
	m.setHealth(in, Health{Synced: true})
	delete(m.inputs, in.name)
}

func (m *merger[T]) start(inputs []*input[T]) {
	for _, in := range inputs {
		var ctx context.Context
		ctx, in.stop = context.WithCancel(scope.MergeInput(m.ctx, in.name))
		m.group.Go(func() error {
			defer close(in.stopped)
			defer in.stop()
			if err := m.run(ctx, in); ctx.Err() == nil {
				return err
			}
			return context.Cause(m.ctx) // nil if only this input was stopped
		})
	}
}

func (m *merger[T]) run(ctx context.Context, in *input[T]) error {
	for delay := firstRestart; ; delay = min(2*delay, lastRestart) {
		err := in.pipeline.Batches(ctx, func(batch []Event[T]) error {
			return m.inTurn(func() error { return m.forward(in, batch) })
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		if err := m.inTurn(func() error { return m.fail(in, err) }); err != nil {
			return err
		}
		if in.announced {
			// Its last view is better than none, and another run would announce the same keys again.
			in.failure = err
			return nil
		}
		if err := pipe.Sleep(ctx, delay/2+rand.N(delay/2)); err != nil {
			return err
		}
	}
}

func (m *merger[T]) fail(in *input[T], err error) error {
	if !m.started {
		return fmt.Errorf("%s: %w", in.name, err)
	}
	var events []Event[T]
	if in.nested && !in.synced {
		// It is a merge itself, and some of its own inputs have spoken. The next run starts from nothing.
		events = withdrawal([]*input[T]{in})
		in.view, in.announced, in.nested = View[T]{}, false, false
	} else if in.health.Err != nil && in.health.Err.Error() == err.Error() {
		return nil
	}
	m.setHealth(in, Health{Synced: in.health.Synced, Err: err})
	m.assess()
	stale := Event[T]{Type: Stale, Key: Key{Origin: in.name}, Err: err}
	in.view.Apply(stale)
	in.failed, events = true, append(events, stale)
	SortBatch(events)
	return m.send(events)
}

// endFailure takes back the Stale of an input that is a merge itself, since no Synced will come for that origin.
func (m *merger[T]) endFailure(in *input[T]) error {
	in.failed = false
	m.setHealth(in, Health{})
	m.assess()
	end := Event[T]{Type: Progress, Cause: Detached, Key: Key{Origin: in.name}}
	in.view.Apply(end)
	return m.send([]Event[T]{end})
}

func (m *merger[T]) forward(in *input[T], batch []Event[T]) error {
	if in.failed && in.view.Len() == 0 && batch[len(batch)-1].Key.Origin != "" {
		if err := m.endFailure(in); err != nil {
			return err
		}
	}
	for i := range batch {
		ev := &batch[i]
		in.nested, in.synced = in.nested || ev.Key.Origin != "", in.synced || ev.Health.Synced
		ev.Key.Origin = scope.JoinOrigins(in.name, ev.Key.Origin)
		in.announced = in.announced || !ev.Type.IsMarker()
		if m.detachable {
			in.view.Apply(*ev)
		}
		// A failure lasts until the next run has synced or failed, whatever a checkpoint replays before that.
		if ev.Type.IsMarker() && (ev.Type != Progress || !in.failed && !ev.Health.like(in.health)) {
			in.failed = false
			m.setHealth(in, ev.Health)
			m.assess()
		}
	}
	return m.send(batch)
}

// setHealth keeps running totals, so that starting n inputs does not take n × n steps.
func (m *merger[T]) setHealth(in *input[T], health Health) {
	switch {
	case health.Synced && !in.health.Synced:
		m.unsynced--
	case !health.Synced && in.health.Synced:
		m.unsynced++
	}
	if in.health = health; health.Err == nil {
		if delete(m.failing, in); m.worst == in {
			m.worst = nil
		}
		return
	}
	if m.failing[in] = struct{}{}; m.worst != nil && in.name < m.worst.name {
		m.worst = in
	}
}

// assess works out the health of the whole. If several inputs are stale, the reason is that of the first by name.
func (m *merger[T]) assess() {
	if m.worst == nil && len(m.failing) > 0 {
		for in := range m.failing {
			if m.worst == nil || in.name < m.worst.name {
				m.worst = in
			}
		}
	}
	m.health = Health{Synced: m.roster.Synced && m.unsynced == 0, Err: m.roster.Err}
	if m.health.Err == nil && m.worst != nil {
		m.health.Err = m.worst.health.Err
	}
	m.started = m.started || m.health.Synced
}

// send uses the merge's context, so that stopping an input never cuts a batch short.
func (m *merger[T]) send(events []Event[T]) error {
	for i := range events {
		if events[i].Type.IsMarker() {
			events[i].Health = m.health
		}
	}
	return m.to.sendAll(events)
}
