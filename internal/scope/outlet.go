package scope

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
)

// An Outlet is a stream's offer to its last stage: in place of sending to In, the stage may call
// Deliver on its own goroutine. That saves a goroutine switch for each event. A stream
// makes the offer only if it hides the Progress events that just move the cursor.
type Outlet[E any] struct {
	In      chan<- E
	Deliver func(context.Context, *E) error

	// Flush returns once everything that was sent to In has been delivered.
	Flush func(context.Context) error
}

// WithOutlet returns the context for the pipeline of a stream that makes this offer.
func WithOutlet[E any](ctx context.Context, outlet *Outlet[E]) context.Context {
	return derive(ctx, func(l *Link) { l.outlet = outlet })
}

// Sender returns the cheapest way for a stage to send to out, and reports whether that is an [Outlet].
// The stage must then send everything in this way, or its events could overtake each other.
// The function is for one goroutine at a time.
func Sender[E any](ctx context.Context, out chan<- E) (send func(context.Context, E) error, direct bool) {
	deliver, direct := SharedSender(ctx, out)
	if !direct {
		return func(ctx context.Context, value E) error { return pipe.Send(ctx, out, value) }, false
	}
	var scratch E // so that no value has to move to the heap
	return func(ctx context.Context, value E) error {
		scratch = value
		return deliver(ctx, &scratch)
	}, true
}

// SharedSender is [Sender] for values that are on the heap already. It saves copying them.
func SharedSender[E any](ctx context.Context, out chan<- E) (send func(context.Context, *E) error, direct bool) {
	if outlet, ok := Of(ctx).outlet.(*Outlet[E]); ok && outlet.In == out && outlet.Flush(ctx) == nil {
		return outlet.Deliver, true
	}
	return func(ctx context.Context, value *E) error { return pipe.Send(ctx, out, *value) }, false
}
