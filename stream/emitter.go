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
	ctx    context.Context
	to     pipe.Sender[Event[T]]
	outlet *scope.Outlet[Event[T]] // nil unless this is the last stage of a Stream
	meters scope.Meters

	health  Health // of the last marker
	inBatch bool
	scratch Event[T] // so that no event has to move to the heap
}

// NewEmitter returns the emitter for a run of a [Pipeline] that was called with ctx and out.
// The run must then send all its events through the emitter.
func NewEmitter[T any](ctx context.Context, out chan<- Event[T]) *Emitter[T] {
	e := &Emitter[T]{ctx: ctx, to: pipe.To(ctx, out), meters: scope.Of(ctx).Meters()}
	if outlet := scope.OutletOf(ctx, out); outlet != nil && outlet.Flush(ctx) == nil {
		e.outlet = outlet
	}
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
	e.scratch = *ev
	if ev.Type.IsMarker() {
		e.health, e.inBatch = ev.Health, ev.Continues
		return e.deliver()
	}
	e.inBatch = e.inBatch || ev.Continues
	e.scratch.Health, e.scratch.Continues = e.health, e.inBatch
	if err := e.deliver(); err != nil || ev.Continues || !e.inBatch {
		return err
	}
	return e.progress(ev)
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
	e.scratch = Event[T]{Type: Progress, Key: Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor, Health: e.health}
	e.inBatch = false
	return e.deliver()
}

func (e *Emitter[T]) deliver() error {
	if e.outlet != nil {
		return e.outlet.Deliver(e.ctx, &e.scratch)
	}
	return e.to.Send(e.ctx, &e.scratch)
}
