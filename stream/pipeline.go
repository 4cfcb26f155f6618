package stream

import (
	"context"
	"fmt"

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
// A stage is a Pipeline that calls Each on its input and [Send] on its output.
func (p Pipeline[T]) Each(ctx context.Context, visit func(Event[T]) error) error {
	// Unbuffered, since visit may be slow and a queue of old events would undo Coalesce.
	return pipe.Each(ctx, 0, p, visit)
}

// Batches is [Pipeline.Each] for a stage that needs settled views: it calls visit
// with each whole batch, or with the one event that stands outside any. Visit may
// keep the slice. A batch that p never finishes is not passed on.
func (p Pipeline[T]) Batches(ctx context.Context, visit func([]Event[T]) error) error {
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

// Send sends ev to out. If ctx ends while it waits, it returns the cause.
func Send[T any](ctx context.Context, out chan<- Event[T], ev Event[T]) error {
	return pipe.Send(ctx, out, ev)
}

func failing[T any](err error) Pipeline[T] {
	return func(context.Context, chan<- Event[T]) error { return err }
}

// lacking reports a nil argument. It would otherwise cause a panic on a goroutine where nobody can recover.
func lacking[T any](argument string) Pipeline[T] {
	return failing[T](fmt.Errorf("stream: %s is nil", argument))
}
