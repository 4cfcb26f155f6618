package stream

import (
	"cmp"
	"context"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// CoalesceOptions adjust [Coalesce].
type CoalesceOptions struct {
	// Debounce holds changes back until no change has come for this long. By default
	// they go out as soon as the reader is ready. Synced and Stale are never held.
	Debounce time.Duration

	// MaxDelay bounds how long a steady flow of changes can delay delivery.
	// The default is ten times Debounce.
	MaxDelay time.Duration
}

// Coalesce keeps reading while its reader is busy, and then gives it the net
// changes as one batch. So memory depends on the number of objects alone, and a
// slow reader is never far behind. Objects with different UIDs are never merged.
// [Stats].Backlog shows how much is waiting.
//
// Make it the last stage, so that no old events wait in later ones.
func Coalesce[T any](in Pipeline[T], opts CoalesceOptions) Pipeline[T] {
	pipe.NotNil("stream.Coalesce", in == nil)
	opts.MaxDelay = cmp.Or(opts.MaxDelay, 10*opts.Debounce)
	return func(ctx context.Context, out chan<- Event[T]) error {
		return pipe.Queue(ctx, in, func(events *pipe.Inbox[Event[T]]) error {
			return coalesce(ctx, events, out, opts)
		})
	}
}

// coalesce is the one stage without an [Emitter], whose Send would keep it from reading on. Its backlog makes
// complete events, and it offers them straight to the channel, so that none grows old in a queue.
func coalesce[T any](ctx context.Context, in *pipe.Inbox[Event[T]], out chan<- Event[T], opts CoalesceOptions) error {
	var (
		waiting  = newBacklog(new(View[T]))
		outbox   []Event[T] // the rest of the batch that the reader is getting
		inBatch  bool
		debounce = debouncer{CoalesceOptions: opts}
		gauge    = scope.Gauge{Meters: scope.Of(ctx).Meters()}
	)
	defer gauge.Set(0)
	defer debounce.stopTimer()
	for {
		if len(outbox) == 0 {
			outbox = nil // so that the events that have been sent can be freed
			if !inBatch && !waiting.empty() && debounce.expired == nil {
				outbox = waiting.take()
				debounce.urgent = false
			} else if in == nil {
				return nil
			}
		}
		gauge.Set(len(outbox) + waiting.len())

		var (
			offer chan<- Event[T]
			next  Event[T]
			input <-chan Event[T]
		)
		if in != nil {
			input = in.Next()
		}
		if len(outbox) > 0 {
			offer, next = out, outbox[0]
		}
		select {
		case offer <- next:
			outbox = outbox[1:]
		case <-debounce.expired:
			debounce.flush()
		case ev, open := <-input:
			switch {
			case !open:
				in = nil
				debounce.flush()
				continue
			case ev.Type == Synced || ev.Type == Stale:
				debounce.flush()
			case ev.Type != Progress:
				debounce.extend()
			}
			inBatch = ev.Continues
			waiting.add(&ev)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// debouncer decides when the changes that are waiting may go.
type debouncer struct {
	CoalesceOptions
	expired <-chan time.Time // non-nil while changes are held
	timer   *time.Timer
	latest  time.Time // when MaxDelay runs out
	urgent  bool      // what is waiting is due, and later changes go with it
}

// extend notes a change, which puts delivery off.
func (d *debouncer) extend() {
	switch {
	case d.Debounce <= 0 || d.urgent:
	case d.expired == nil:
		d.latest = time.Now().Add(d.MaxDelay)
		d.timer = time.NewTimer(min(d.Debounce, d.MaxDelay))
		d.expired = d.timer.C
	default:
		d.timer.Reset(min(d.Debounce, time.Until(d.latest)))
	}
}

// flush makes all that is waiting due.
func (d *debouncer) flush() {
	d.stopTimer()
	d.urgent = true
}

func (d *debouncer) stopTimer() {
	if d.expired != nil {
		d.timer.Stop()
		d.expired = nil
	}
}
