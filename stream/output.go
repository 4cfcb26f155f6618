package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/scope"
)

// output is the sending side of a stage.
type output[T any] struct {
	ctx     context.Context
	deliver func(context.Context, *Event[T]) error
	meters  scope.Meters
	scratch Event[T] // so that no event has to move to the heap
	health  Health   // of the last marker that was sent
}

func newOutput[T any](ctx context.Context, out chan<- Event[T]) *output[T] {
	deliver, _ := scope.SharedSender(ctx, out)
	return &output[T]{ctx: ctx, deliver: deliver, meters: scope.Of(ctx).Meters()}
}

func (o *output[T]) send(ev *Event[T]) error {
	o.scratch = *ev
	return o.sendShared(&o.scratch)
}

// sendShared is send for an event that is on the heap already.
func (o *output[T]) sendShared(ev *Event[T]) error {
	if ev.Type.IsMarker() {
		o.health = ev.Health
	}
	return o.deliver(o.ctx, ev)
}

func (o *output[T]) sendAll(events []Event[T]) error {
	for i := range events {
		if err := o.sendShared(&events[i]); err != nil {
			return err
		}
	}
	return nil
}

// drop sends Progress in place of ev, so that the cursor still moves. Inside
// a batch it sends nothing, because the closing marker moves the cursor.
func (o *output[T]) drop(ev *Event[T]) error {
	if ev.Continues {
		return nil
	}
	return o.send(&Event[T]{Type: Progress, Key: Key{Origin: ev.Key.Origin}, Cursor: ev.Cursor, Health: o.health})
}

// suppress drops a change, and counts it.
func (o *output[T]) suppress(ev *Event[T]) error {
	o.meters.Add(scope.Suppressed, 1)
	return o.drop(ev)
}
