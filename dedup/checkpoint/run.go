package checkpoint

import (
	"context"
	"maps"
	"math"
	"time"

	"github.com/kubestream/kubestream/stream"
)

// idleFactor stretches the interval for a save that would only move the cursor.
const idleFactor = 30

// A run is one call of Checkpoint.Run.
type run[T any] struct {
	*Checkpoint[T]
	handle func(stream.Event[T]) error
	claims *claims[T]
	saver  *saver[T]

	// The rest is needed only while the reader still has some loaded view.
	same    func(old, current T) bool
	health  stream.Health              // as last delivered
	fresh   map[string]*stream.View[T] // what the pipeline has announced for the loaded origins
	pending []stream.Event[T]          // the other events of the open batch
}

func (c *Checkpoint[T]) load(ctx context.Context, handle func(stream.Event[T]) error) (*run[T], error) {
	if err := checkStorable[T](); err != nil {
		return nil, err
	}
	now := aboutOf[T](c.opts.Label)
	loaded, err := loadOrigins[T](ctx, c.storage, now)
	if err != nil {
		return nil, err
	}
	claims := &claims[T]{unclaimed: maps.Clone(loaded), sources: map[string]claimant{}}
	return &run[T]{
		Checkpoint: c, handle: handle, claims: claims,
		saver: &saver[T]{storage: c.storage, about: now, claims: claims, loaded: loaded, views: map[string]*stream.View[T]{}},
		same:  c.opts.Equal, fresh: map[string]*stream.View[T]{},
	}, nil
}

func (r *run[T]) consume(ctx context.Context, events <-chan stream.Event[T]) error {
	timer := time.NewTimer(0)
	timer.Stop()
	defer timer.Stop()
	var (
		due     time.Time // zero while no save is planned
		inBatch bool
	)
	for {
		// Saves begin and end only between batches, and one at a time.
		var (
			tick  <-chan time.Time
			saved <-chan saveResult
		)
		if !inBatch {
			if saved = r.saver.underWay; saved == nil {
				tick = timer.C
			}
		}
		var err error
		select {
		case <-tick:
			due, err = time.Time{}, r.saver.save(ctx)
		case result := <-saved:
			err = r.saver.finish(result)
		case ev, open := <-events:
			if !open {
				return nil
			}
			err = r.next(ctx, &ev)
			wait := r.opts.Interval
			if ev.Type == stream.Progress && !inBatch {
				wait = min(wait, math.MaxInt64/idleFactor) * idleFactor
			}
			if inBatch = ev.Continues; inBatch {
				break
			}
			if at := time.Now().Add(wait); due.IsZero() || at.Before(due) {
				due = at
				timer.Reset(wait)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *run[T]) next(ctx context.Context, ev *stream.Event[T]) error {
	if len(r.saver.loaded) > 0 {
		return r.reconcile(ctx, ev)
	}
	if err := r.deliver(ctx, ev); err != nil {
		return err
	}
	return r.saver.record(ev)
}

func (r *run[T]) deliver(ctx context.Context, ev *stream.Event[T]) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if ev.Type.IsMarker() {
		r.health = ev.Health
	}
	ev.Health = r.health
	return r.handle(*ev)
}
