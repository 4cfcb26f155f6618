package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
)

// A Pipeline sends events to out until ctx ends or it fails. It never closes out.
//
// It is only a recipe: nothing happens until it is run, it makes its state inside
// each run, and it may be run any number of times. Run it with [Pipeline.Start]
// to get a channel, or with [Pipeline.Each] to write a stage.
type Pipeline[T any] func(ctx context.Context, out chan<- Event[T]) error

// Each runs p and calls visit, on the caller's goroutine, with every event,
// Progress included. It returns when p ends, visit fails or ctx ends, with the
// reason. It leaves nothing running, even if visit panics.
//
// A stage is a Pipeline that calls Each on its input, with the context that it was given, and sends through
// an [Emitter]. Through that context, the counters, audits and checkpoints after the stage take p for their input.
// So to read some other stream inside a stage, use [Pipeline.Start], [Handlers] or a store in place of Each.
func (p Pipeline[T]) Each(ctx context.Context, visit func(Event[T]) error) error {
	pipe.NotNil("Pipeline.Each", p == nil || visit == nil)
	var health Health
	return p.readSlowly(ctx, func(ev *Event[T]) error {
		ev.followHealth(&health)
		return visit(*ev)
	})
}

// readSlowly runs p for a reader that may be slow. Only the events of one batch are queued, since they
// take effect together. A queue of older events would undo Coalesce, and hide from the stats that the reader is behind.
func (p Pipeline[T]) readSlowly(ctx context.Context, visit func(*Event[T]) error) error {
	return pipe.DrainSlowly(ctx, p, func(ev Event[T]) bool { return ev.Continues }, visit)
}

// Batches is [Pipeline.Each] for a stage that needs settled views: it calls visit
// with each whole batch, or with the one event that stands outside any. Visit may
// keep the slice. A batch that p never finishes is not passed on.
func (p Pipeline[T]) Batches(ctx context.Context, visit func([]Event[T]) error) error {
	pipe.NotNil("Pipeline.Batches", p == nil || visit == nil)
	var batch []Event[T]
	return p.Each(ctx, func(ev Event[T]) error {
		batch = append(batch, ev)
		if ev.Continues {
			return nil
		}
		whole := batch
		batch = nil
		return visit(whole)
	})
}

// Send sends ev to out as it is. If ctx ends while it waits, it returns the cause.
// A stage that drops or adds events needs an [Emitter].
func Send[T any](ctx context.Context, out chan<- Event[T], ev Event[T]) error {
	return pipe.Send(ctx, out, ev)
}

func failing[T any](err error) Pipeline[T] {
	return func(context.Context, chan<- Event[T]) error { return err }
}
