package stream

import (
	"cmp"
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
	group      *errgroup.Group
	out        chan<- Event[T]
	detachable bool

	turn    chan struct{} // guards what follows; not a mutex, as waiting for it must end with ctx
	inputs  map[string]*input[T]
	roster  Health
	health  Health
	started bool // the whole has been synced once
}

type input[T any] struct {
	name     string
	pipeline Pipeline[T]
	stop     context.CancelFunc
	stopped  chan struct{}

	health    Health
	failure   error
	announced bool
	view      map[Key]announcement[T] // kept only if the input can be detached
	cursors   map[string]string       // likewise, by origin
}

type announcement[T any] struct {
	uid    string
	object T
}

func newMerger[T any](ctx context.Context, out chan<- Event[T]) *merger[T] {
	group, ctx := errgroup.WithContext(ctx)
	return &merger[T]{ctx: ctx, group: group, out: out, turn: make(chan struct{}, 1), inputs: map[string]*input[T]{}}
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
	if m.detachable {
		in.view, in.cursors = map[Key]announcement[T]{}, map[string]string{}
	}
	m.inputs[name] = in
	return in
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
			// Another run would announce the same keys again.
			in.failure = err
			return nil
		}
		if err := pipe.Sleep(ctx, delay/2+rand.N(delay/2)); err != nil {
			return err
		}
	}
}

func (m *merger[T]) fail(in *input[T], err error) error {
	switch {
	case !m.started:
		return fmt.Errorf("%s: %w", in.name, err)
	case in.health.Err != nil && in.health.Err.Error() == err.Error():
		return nil
	default:
		stale := Event[T]{Type: Stale, Err: err, Health: Health{Synced: in.health.Synced, Err: err}}
		return m.forward(in, []Event[T]{stale})
	}
}

func (m *merger[T]) forward(in *input[T], batch []Event[T]) error {
	for i := range batch {
		ev := &batch[i]
		ev.Key.Origin = scope.JoinOrigins(in.name, ev.Key.Origin)
		in.announced = in.announced || ev.Type.IsChange()
		if m.detachable {
			in.remember(ev)
		}
		if ev.Type.IsMarker() && (ev.Type != Progress || !ev.Health.like(in.health)) {
			in.health = ev.Health
			m.assess()
		}
	}
	return m.send(batch)
}

func (in *input[T]) remember(ev *Event[T]) {
	in.cursors[ev.Key.Origin] = cmp.Or(ev.Cursor, in.cursors[ev.Key.Origin])
	switch {
	case ev.Type == Added || ev.Type == Modified:
		in.view[ev.Key] = announcement[T]{ev.UID, ev.Object}
	case ev.Type == Deleted:
		delete(in.view, ev.Key)
	case ev.Cause == Detached:
		delete(in.cursors, ev.Key.Origin)
	}
}

// assess works out the health of the whole. Of several reasons it gives that of the first origin.
func (m *merger[T]) assess() {
	m.health = m.roster
	var worst *input[T]
	for _, in := range m.inputs {
		m.health.Synced = m.health.Synced && in.health.Synced
		if in.health.Err != nil && (worst == nil || in.name < worst.name) {
			worst = in
		}
	}
	if m.health.Err == nil && worst != nil {
		m.health.Err = worst.health.Err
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
	return sendAll(m.ctx, m.out, events)
}
