package stream

import (
	"context"
	"math"
	"sync"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// A position is what a reader knows, apart from the objects and the cursors.
type position[T any] struct {
	inBatch bool
	health  Health
}

// advance takes the next event, gives it its health, and reports whether it does more than move the cursor.
func (p *position[T]) advance(ev *Event[T]) bool {
	onlyCursor := ev.Type == Progress && ev.Cause == 0 && !p.inBatch && !ev.Continues && ev.Health.Equal(p.health)
	p.inBatch = ev.Continues
	ev.followHealth(&p.health)
	return !onlyCursor
}

// flush is the type of an event that a delivery receives and ignores. Its channel
// is unbuffered, so the sender then knows that all earlier events have been delivered.
const flush Type = math.MaxUint8

// A delivery is the last hop of a stream. It hides or collapses the Progress events that only move the cursor.
type delivery[T any] struct {
	events  chan<- Event[T]
	to      pipe.Sender[Event[T]] // for events
	monitor *Monitor

	mu   sync.Mutex // the last stage may deliver from its own goroutine
	seen position[T]
}

func (d *delivery[T]) run(ctx context.Context, p Pipeline[T], opts Options) error {
	if opts.Progress {
		return pipe.Connect(ctx, p, func(in <-chan Event[T]) error { return d.showProgress(ctx, in) })
	}
	var ev Event[T] // outside the loop, in case its address escapes
	return pipe.Each(ctx, d.offerOutlet(p), func(next Event[T]) error {
		if ev = next; ev.Type == flush {
			return nil
		}
		return d.deliver(ctx, &ev)
	})
}

func (d *delivery[T]) offerOutlet(p Pipeline[T]) Pipeline[T] {
	return func(ctx context.Context, out chan<- Event[T]) error {
		return p(scope.WithOutlet(ctx, &scope.Outlet[Event[T]]{
			In: out, Deliver: d.deliver,
			Flush: func(ctx context.Context) error { return Send(ctx, out, Event[T]{Type: flush}) },
		}), out)
	}
}

func (d *delivery[T]) deliver(ctx context.Context, ev *Event[T]) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.mu.Lock()
	news := d.seen.advance(ev)
	d.mu.Unlock()
	if !news {
		return nil
	}
	return sendObserved(ctx, d.monitor, d.to, ev)
}

func (d *delivery[T]) showProgress(ctx context.Context, in <-chan Event[T]) error {
	var (
		progress Event[T]        // waiting for the reader, and replaced by a newer one meanwhile
		offer    chan<- Event[T] // non-nil while progress is waiting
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

		onlyCursor := open && !d.seen.advance(&ev)
		if offer != nil && (!onlyCursor || ev.Key.Origin != progress.Key.Origin) {
			if err := sendTimed(ctx, &d.monitor.holds, d.to, &progress); err != nil {
				return err
			}
			offer = nil
		}
		switch {
		case !open:
			return nil
		case onlyCursor:
			progress, offer = ev, d.events
		default:
			if err := sendObserved(ctx, d.monitor, d.to, &ev); err != nil {
				return err
			}
		}
	}
}
