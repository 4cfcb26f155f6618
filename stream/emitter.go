package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// An Emitter is the sending side of one run of a stage. It gives each event its health,
// keeps the cursor moving and closes batches, so that the stage only has to decide on the changes.
//
// Its methods are for one goroutine at a time. They fail only when the run's context has ended.
type Emitter[T any] struct {
	ctx     context.Context
	to      pipe.Sender[Event[T]]
	meters  scope.Meters
	monitor *Monitor // nil unless the emitter is that of a Stream or of Observe

	health  Health // of the last marker
	inBatch bool
	next    Event[T] // the event that is being sent, kept here so that it does not move to the heap
}

// NewEmitter returns the emitter for a run of a [Pipeline] that was called with ctx and out.
// The run must then send all its events through the emitter.
func NewEmitter[T any](ctx context.Context, out chan<- Event[T]) *Emitter[T] {
	return &Emitter[T]{ctx: ctx, to: pipe.To(ctx, out), meters: scope.Of(ctx).Meters()}
}

// newObservedEmitter returns an emitter that shows m each event, and each wait for the reader.
func newObservedEmitter[T any](ctx context.Context, out chan<- Event[T], m *Monitor) *Emitter[T] {
	e := NewEmitter(ctx, out)
	e.monitor = m
	return e
}

// Send sends an event. If it is not a marker, it gets the health of the last marker.
// If it ends a batch and is not a marker, a Progress event follows to close the batch.
func (e *Emitter[T]) Send(ev Event[T]) error { return e.send(&ev) }

// Drop leaves an event out. Progress takes its place where the reader needs
// the cursor. A marker is never left out, so Drop sends it.
func (e *Emitter[T]) Drop(ev Event[T]) error { return e.drop(&ev) }

// SendBatch sends events that take effect together. It puts the slice in the order
// of [SortBatch], and closes the batch. A single event needs no batch, and gets none.
func (e *Emitter[T]) SendBatch(events []Event[T]) error {
	if len(events) == 0 {
		return nil
	}
	SortBatch(events)
	events[len(events)-1].Continues = false
	return e.sendAll(events)
}

// send does not change ev, which subscribers share.
func (e *Emitter[T]) send(ev *Event[T]) error {
	e.next = *ev
	if ev.Type.IsMarker() {
		e.health, e.inBatch = ev.Health, ev.Continues
		return e.deliver()
	}
	e.inBatch = e.inBatch || ev.Continues
	e.next.Health, e.next.Continues = e.health, e.inBatch
	if err := e.deliver(); err != nil {
		return err
	}
	if e.inBatch && !ev.Continues {
		return e.progress(ev)
	}
	return nil
}

func (e *Emitter[T]) sendAll(events []Event[T]) error {
	for i := range events {
		if err := e.send(&events[i]); err != nil {
			return err
		}
	}
	return nil
}

func (e *Emitter[T]) drop(ev *Event[T]) error {
	if ev.Type.IsMarker() {
		return e.send(ev)
	}
	if ev.Type.IsChange() {
		e.meters.Add(scope.Suppressed, 1)
	}
	if ev.Continues {
		return nil // the marker that closes the batch moves the cursor
	}
	return e.progress(ev)
}

// progress moves the reader to the cursor of ev, and closes any batch.
func (e *Emitter[T]) progress(ev *Event[T]) error {
	e.next = Event[T]{Type: Progress, Key: Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor, Health: e.health}
	e.inBatch = false
	return e.deliver()
}

// deliver puts e.next on the channel. In the emitter of a Stream, that is the channel of [Stream.Events].
func (e *Emitter[T]) deliver() error {
	m := e.monitor
	if m == nil {
		return e.to.Send(e.ctx, &e.next)
	}
	m.count(e.next.Type, e.next.Health)
	if e.to.Try(&e.next) {
		m.waits.caughtUp.Store(true)
		return nil
	}
	m.waits.begin()
	defer m.waits.end()
	return e.to.Wait(e.ctx, &e.next)
}
