package stream

import "context"

// A readerState is what a reader knows, apart from the objects and the cursors.
type readerState[T any] struct {
	inBatch bool
	health  Health
}

// advance takes the next event, and gives it its health. It reports whether the event only moves the cursor.
func (r *readerState[T]) advance(ev *Event[T]) (onlyCursor bool) {
	onlyCursor = ev.Type == Progress && ev.Cause == 0 && !r.inBatch && !ev.Continues && ev.Health.Equal(r.health)
	r.inBatch = ev.Continues
	ev.followHealth(&r.health)
	return onlyCursor
}

// deliver runs p, and sends its events to the stream's channel. It leaves out those that only move the cursor.
func (s *Stream[T]) deliver(ctx context.Context, p Pipeline[T]) error {
	to := newObservedEmitter(ctx, s.events, &s.monitor)
	var reader readerState[T]
	return p.readSlowly(ctx, func(ev *Event[T]) error {
		onlyCursor := reader.advance(ev)
		if onlyCursor {
			return nil
		}
		return to.send(ev)
	})
}

// deliverWithProgress is deliver for [Options.Progress]. An event that only moves the cursor
// does not hold the stream up. It waits for the reader, and a newer one may take its place.
func (s *Stream[T]) deliverWithProgress(ctx context.Context, in <-chan Event[T]) error {
	var (
		to       = newObservedEmitter(ctx, s.events, &s.monitor)
		reader   readerState[T]
		progress Event[T]
		offer    chan<- Event[T] // nil unless progress is waiting
	)
	for {
		var (
			ev   Event[T]
			open bool
		)
		select {
		case offer <- progress:
			offer = nil
			continue
		case ev, open = <-in:
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}

		onlyCursor := open && reader.advance(&ev)
		replaces := onlyCursor && ev.Key.Origin == progress.Key.Origin
		if offer != nil && !replaces {
			if err := to.send(&progress); err != nil {
				return err
			}
			offer = nil
		}
		switch {
		case !open:
			return nil
		case onlyCursor:
			progress, offer = ev, s.events
		default:
			if err := to.send(&ev); err != nil {
				return err
			}
		}
	}
}
