package scope

import "context"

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
	link := Of(ctx)
	link.outlet = outlet
	return with(ctx, link)
}

// OutletOf returns the offer that stands for out, or nil. A stage that takes it must
// flush it first, and then send everything through it, or its events could overtake each other.
func OutletOf[E any](ctx context.Context, out chan<- E) *Outlet[E] {
	if outlet, ok := Of(ctx).outlet.(*Outlet[E]); ok && outlet.In == out {
		return outlet
	}
	return nil
}
