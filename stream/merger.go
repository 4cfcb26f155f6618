package stream

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// A merger is one run of a merge. Each member has a goroutine, which runs the member's pipeline.
// For each whole batch, that goroutine takes the lock and then:
//
//  1. passes the batch through the member's history, which corrects it after a restart;
//  2. puts the member's name before each origin, and records the member's health;
//  3. gives each marker the health of the whole merge, and sends the batch.
//
// A member does not know that it is in a merge. If the server refuses it, as with a 403 before the first
// list, its pipeline ends as it would alone. [merger.fail] then decides what becomes of the member.
type merger[T any] struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	group  *errgroup.Group
	kind   mergeKind

	// lock guards the fields below, and those of the members. It is a channel, because a wait for it must end with ctx.
	lock      chan struct{}
	to        *Emitter[T]
	members   map[string]*member[T]
	tally     *tally
	health    Health     // of the whole, as the tally last gave it
	anyListed bool       // some member has listed, so the program can work
	mistaken  *member[T] // the member that has last ended with a mistake
}

type mergeKind int

const (
	fixedMembers    mergeKind = iota // Merge
	changingMembers                  // MergeEach and MergeEachOf
)

type member[T any] struct {
	name     string
	pipeline Pipeline[T]
	cancel   context.CancelFunc
	stopped  chan struct{}

	health  Health
	failure error // why its last run has ended, until the next one sends something

	// history has a copy of the member's view, which is needed to run the member again or to withdraw it.
	// A fixed merge does neither after the member has listed, so it then sets history to nil to save memory.
	history *history[T]
}

func newMerger[T any](ctx context.Context, out chan<- Event[T], kind mergeKind, opts MergeOptions) *merger[T] {
	ctx, cancel := context.WithCancelCause(ctx)
	group, ctx := errgroup.WithContext(ctx)
	return &merger[T]{
		ctx: ctx, cancel: cancel, group: group, kind: kind,
		lock:    make(chan struct{}, 1),
		to:      NewEmitter(ctx, out),
		members: map[string]*member[T]{},
		tally:   newTally(kind == changingMembers, opts),
	}
}

// close stops the members, which are still running if a callback has panicked.
func (m *merger[T]) close() {
	m.cancel(nil)
	_ = m.group.Wait()
}

func (m *merger[T]) locked(do func() error) error {
	if err := pipe.Send(m.ctx, m.lock, struct{}{}); err != nil {
		return err
	}
	defer func() { <-m.lock }()
	return do()
}

func (m *merger[T]) add(name string, p Pipeline[T]) *member[T] {
	added := &member[T]{name: name, pipeline: p, history: new(history[T])}
	m.members[name] = added
	m.tally.set(name, Health{})
	return added
}

// remove forgets a stopped member, and returns the events that take back all that it has sent.
func (m *merger[T]) remove(gone *member[T]) []Event[T] {
	delete(m.members, gone.name)
	m.tally.remove(gone.name)
	gone.failure = nil
	view := &gone.history.reader
	events := append(view.withdrawal(), view.lastMarkers(Health{})...)
	gone.addOrigin(events)
	return events
}

func (m *merger[T]) start(members []*member[T]) {
	for _, starting := range members {
		ctx, cancel := context.WithCancel(scope.Member(m.ctx, starting.name))
		stopped := make(chan struct{})
		starting.cancel, starting.stopped = cancel, stopped
		m.group.Go(func() error {
			defer close(stopped)
			defer cancel()
			err := m.run(ctx, starting)
			if ctx.Err() != nil {
				return context.Cause(m.ctx) // nil if only this member was stopped
			}
			return err
		})
	}
}

// run runs a member, and again after each failure for as long as that makes sense. An error ends the merge.
func (m *merger[T]) run(ctx context.Context, from *member[T]) error {
	for retry := newRetry(ctx); ; {
		var mergeErr error
		memberErr := from.pipeline.Batches(ctx, func(batch []Event[T]) error {
			mergeErr = m.locked(func() error { return m.forward(from, batch) })
			return mergeErr
		})
		if memberErr == nil || mergeErr != nil || ctx.Err() != nil {
			return mergeErr
		}
		err := m.locked(func() error { return m.fail(from, memberErr) })
		// Without a history the member cannot run again. That is so in a fixed merge, once the member has listed.
		if err != nil || from.history == nil {
			return err
		}
		if err := retry(); err != nil {
			return err
		}
	}
}

// forward sends a batch that has come from a member's pipeline.
func (m *merger[T]) forward(from *member[T], batch []Event[T]) error {
	from.failure = nil
	listed := batch[len(batch)-1].Health.Usable()
	if m.kind == fixedMembers && listed && from.history != nil && from.history.passesUnchanged() {
		from.history = nil
	}
	if from.history != nil {
		batch = from.history.next(batch)
	}
	return m.pass(from, batch)
}

// fail makes a member Stale after its pipeline has ended with err, or returns the error that ends the merge.
func (m *merger[T]) fail(failed *member[T], err error) error {
	failed.failure = fmt.Errorf("%s: %w", failed.name, err)
	if pipe.IsMistake(err) {
		m.mistaken = failed
	}
	switch {
	case m.kind == fixedMembers && failed.health.Usable():
		failed.history = nil
		return m.pass(failed, []Event[T]{{Type: Stale, Err: err, Health: failed.health.ended(err)}})
	case m.kind == fixedMembers && pipe.IsMistake(err):
		return failed.failure
	default:
		return m.pass(failed, failed.history.interrupt(err))
	}
}

// pass sends events of one member.
func (m *merger[T]) pass(from *member[T], events []Event[T]) error {
	if m.record(from, events) {
		m.health = m.tally.health()
	}
	return m.send(events)
}

// record gives the events of a member their origins, and notes the member's health. It reports whether that has changed.
func (m *merger[T]) record(from *member[T], events []Event[T]) (changed bool) {
	from.addOrigin(events)
	if len(events) == 0 {
		return false
	}
	last := &events[len(events)-1]
	if !last.Type.IsMarker() || last.Health.Equal(from.health) {
		return false
	}
	from.health = last.Health
	m.anyListed = m.anyListed || from.health.Usable()
	m.tally.set(from.name, from.health)
	return true
}

func (from *member[T]) addOrigin(events []Event[T]) {
	for i := range events {
		events[i].Key.Origin = scope.JoinOrigins(from.name, events[i].Key.Origin)
	}
}

// send uses the merge's context, so that stopping a member never cuts a batch short.
func (m *merger[T]) send(events []Event[T]) error {
	if err := m.hopeless(); err != nil {
		return err
	}
	for i := range events {
		if events[i].Type.IsMarker() {
			events[i].Health = m.health
		}
	}
	return m.to.sendAll(events)
}

// hopeless returns the reason why the merge cannot go on, if there is one.
func (m *merger[T]) hopeless() error {
	if m.tally.collision != nil {
		return m.tally.collision
	}
	if !m.anyListed && m.mistaken != nil && pipe.IsMistake(m.mistaken.failure) && m.tally.allAnswered() {
		return m.mistaken.failure
	}
	return nil
}
