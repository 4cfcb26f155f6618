// Package pipe joins two stages with a channel.
package pipe

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// ErrAborted is why a stage has ended that never returned.
var ErrAborted = Mistake("a callback panicked or ended its goroutine")

// Connect runs up and down with an unbuffered channel between them, and returns once both have.
//
// The end of down cancels up. The end of up only closes the channel, so that
// whatever up sent before it failed still reaches the reader.
func Connect[E any](ctx context.Context, up func(context.Context, chan<- E) error, down func(<-chan E) error) error {
	values := make(chan E)
	return connect(ctx, values, up, func() error { return down(values) })
}

func connect[E any](ctx context.Context, values chan E, up func(context.Context, chan<- E) error, down func() error) error {
	NotNil("running a pipeline", up == nil)
	upCtx, stop := context.WithCancel(ctx)
	upErr := ErrAborted
	var group errgroup.Group
	group.Go(func() error {
		defer close(values)
		upErr = up(upCtx, values)
		return nil
	})

	downErr := func() error {
		// Deferred, so that nothing is left running if down panics and a caller recovers.
		defer func() { _ = group.Wait() }()
		defer stop()
		return down()
	}()
	switch {
	case downErr != nil:
		return downErr
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return upErr
	}
}

// Send sends value, unless ctx ends while it waits.
func Send[E any](ctx context.Context, out chan<- E, value E) error {
	return Sender[E]{out: out}.Send(ctx, &value)
}
