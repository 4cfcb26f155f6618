package checkpoint

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/kubestream/kubestream/stream"
)

const (
	// idleFactor stretches the interval for a save that would only move the cursor.
	idleFactor = 30

	// Changes that wait for a save are gathered for as long as the last save took, so that one save serves many.
	longestGathering = 100 * time.Millisecond
	mostGathered     = 4096
)

// A run is one call of Checkpoint.Run. It takes whole batches from the pipeline, saves those that
// must not be forgotten, and then hands them to the reader.
type run[T any] struct {
	*saver[T]
	opts   Options[T]
	handle func(stream.Event[T]) error
	health stream.Health // as last delivered
	batch  []stream.Event[T]
	reset  map[string]bool // the origins whose Reset the last run left unfinished; their next Synced repeats it

	gathering <-chan time.Time // nil unless some batch waits for a save
	lastSave  time.Duration
	nextSave  *time.Timer
	due       time.Time // zero while no save is planned

	// The rest is for reconcile.go.
	begun      bool                  // the reader has got what the last run left
	reconciler *stream.Reconciler[T] // nil before that, and once it is done
	listed     map[string]bool       // the saved origins whose difference is in the present batch
}

func newRun[T any](s *saver[T], opts Options[T], handle func(stream.Event[T]) error) *run[T] {
	r := &run[T]{saver: s, opts: opts, handle: handle, reset: map[string]bool{}, listed: map[string]bool{}}
	for _, batch := range s.unfinished {
		for i := range batch {
			ev := &batch[i]
			if ev.Cause == stream.Reset {
				ev.Cause, r.reset[ev.Key.Origin] = 0, true
			}
		}
	}
	r.begun = len(s.origins)+len(s.unfinished) == 0
	return r
}

func (r *run[T]) consume(ctx context.Context, events <-chan stream.Event[T]) error {
	r.nextSave = time.NewTimer(math.MaxInt64)
	defer r.nextSave.Stop()
	for {
		var err error
		select {
		case <-r.nextSave.C:
			r.due, err = time.Time{}, r.saveAndTidy(ctx)
		case result := <-r.rewritten:
			err = r.finishRewrite(result)
		case <-r.gathering:
			err = r.saveAndDeliver(ctx)
		case ev, open := <-events:
			switch {
			case open:
				err = r.next(ctx, &ev)
			case r.gathering == nil:
				return nil
			default:
				return r.saveAndDeliver(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *run[T]) next(ctx context.Context, ev *stream.Event[T]) error {
	if ev.Type == stream.Synced && r.reset[ev.Key.Origin] {
		ev.Cause = stream.Reset
		delete(r.reset, ev.Key.Origin)
	}
	batch, err := r.reconcile(ctx, ev)
	if err != nil || len(batch) == 0 {
		return err
	}
	r.take(batch)

	switch {
	case r.gathering == nil && !slices.ContainsFunc(batch, r.mustBeSavedFirst):
		return r.deliverUnfinished(ctx)
	case r.lastSave == 0 || len(r.unfinished) >= mostGathered:
		return r.saveAndDeliver(ctx)
	case r.gathering == nil:
		r.gathering = time.After(min(r.lastSave, longestGathering))
	}
	return nil
}

// mustBeSavedFirst reports whether a crash right after the reader has handled ev could leave the reader wrong for good.
// If the server undoes the change while the process is down, a list shows no difference from an earlier save.
// A reader that gets the whole view at each start is put right by that, except for the objects that the view lacks.
func (r *run[T]) mustBeSavedFirst(ev stream.Event[T]) bool {
	return ev.Type == stream.Added || r.opts.ChangesOnly && ev.Type.IsChange()
}

func (r *run[T]) saveAndDeliver(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	began := time.Now()
	if err := r.save(ctx); err != nil {
		return err
	}
	r.gathering, r.lastSave = nil, time.Since(began)
	return r.deliverUnfinished(ctx)
}

func (r *run[T]) deliverUnfinished(ctx context.Context) error {
	for len(r.unfinished) > 0 {
		batch := r.unfinished[0]
		if err := r.deliver(ctx, batch...); err != nil {
			return err
		}
		r.finishNext()
		r.planSave(batch)
	}
	if r.backlog > mostTracked {
		return r.saveAndTidy(ctx)
	}
	return nil
}

func (r *run[T]) deliver(ctx context.Context, events ...stream.Event[T]) error {
	for _, ev := range events {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if ev.Type.IsMarker() && r.begun {
			r.health = ev.Health
		}
		ev.Health = r.health
		if err := r.handle(ev); err != nil {
			return err
		}
	}
	return nil
}

func (r *run[T]) planSave(after []stream.Event[T]) {
	wait := r.opts.Interval
	if onlyMovesCursor(after) {
		wait = min(wait, math.MaxInt64/idleFactor) * idleFactor
	}
	if at := time.Now().Add(wait); r.due.IsZero() || at.Before(r.due) {
		r.due = at
		r.nextSave.Reset(wait)
	}
}
