// Package pipe joins two stages with a channel.
package pipe

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
)

// Buffer is the capacity of a hop between two stages that both keep up. It lets
// each work through a burst without waking the other for every value.
const Buffer = 128

// ErrAborted is why a stage has ended that never returned.
var ErrAborted = errors.New("a callback panicked or ended its goroutine")

// Try calls f, and reports whether it panicked. It is only for a user's
// callback on an event's Final, which may be a state that no filter let through.
func Try(f func()) (panicked bool) {
	defer func() { panicked = recover() != nil }()
	f()
	return false
}

// Connect runs up and down with a channel between them, and returns once both have.
//
// The end of down cancels up. The end of up only closes the channel, so that
// whatever up sent before it failed still reaches the reader.
func Connect[E any](
	ctx context.Context,
	buffer int,
	up func(context.Context, chan<- E) error,
	down func(<-chan E) error,
) error {
	if up == nil {
		return errors.New("a pipeline or a feed is nil")
	}
	upCtx, stop := context.WithCancel(ctx)
	values := make(chan E, buffer)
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
		return down(values)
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

// Each runs up and calls visit with every value that it sends.
func Each[E any](
	ctx context.Context,
	buffer int,
	up func(context.Context, chan<- E) error,
	visit func(E) error,
) error {
	return Connect(ctx, buffer, up, func(values <-chan E) error {
		for value := range values {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := visit(value); err != nil {
				return err
			}
		}
		return nil
	})
}

// Send sends value, unless ctx ends while it waits.
func Send[E any](ctx context.Context, out chan<- E, value E) error {
	// A select of one case costs a third of one of two, and usually succeeds.
	select {
	case out <- value:
		return nil
	default:
	}
	select {
	case out <- value:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
