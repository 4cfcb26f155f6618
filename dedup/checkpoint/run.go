package checkpoint

import (
	"context"
	"math"
	"time"

	"github.com/kubestream/kubestream/stream"
)

const (
	// idleFactor stretches the interval for a save that would only move the cursor.
	idleFactor = 30

	// Changes that wait for a save are gathered for as long as the last save took, so that one save serves many.
	maxGatherTime = 100 * time.Millisecond
	maxGathered   = 4096
)

// A run is one call of Checkpoint.Run. It takes whole batches from the pipeline, saves those that
// must not be forgotten, and then hands them to the reader.
type run[T any] struct {
	*saver[T]
	opts   Options[T]
	handle func(stream.Event[T]) error
	health stream.Health     // as last delivered
	batch  []stream.Event[T] // the events of a batch that is still open

	gathering    <-chan time.Time // nil unless the queue waits for a save
	lastSaveTook time.Duration
	saveTimer    *time.Timer
	saveDue      time.Time // zero while no save is planned

	// The rest is for restart.go.
	begun      bool                  // the reader has got what the last run left
	reconciler *stream.Reconciler[T] // nil before that, and once it is done
	listed     map[string]bool       // the saved origins whose difference is in the present batch
	reset      map[string]bool       // the origins whose Reset the last run left unfinished; their next Synced repeats it
}

func newRun[T any](s *saver[T], opts Options[T], handle func(stream.Event[T]) error) *run[T] {
	r := &run[T]{saver: s, opts: opts, handle: handle, reset: map[string]bool{}, listed: map[string]bool{}}
	for i := range s.queue {
		if ev := &s.queue[i]; ev.Cause == stream.Reset {
			ev.Cause = 0
			r.reset[ev.Key.Origin] = true
		}
	}
	r.begun = len(s.origins)+len(s.queue) == 0
	return r
}

func (r *run[T]) consume(ctx context.Context, events <-chan stream.Event[T]) error {
	r.saveTimer = time.NewTimer(math.MaxInt64)
	defer r.saveTimer.Stop()
	var (
		ev   stream.Event[T] // declared once, since it escapes
		open bool
	)
	for {
		var err error
		select {
		case <-r.saveTimer.C:
			err = r.saveAsPlanned(ctx)
		case next := <-r.compacted():
			err = r.noteFailure(r.file.finishCompaction(next))
		case <-r.gathering:
			err = r.saveAndDeliver(ctx)
		case ev, open = <-events:
			switch {
			case open:
				err = r.receive(ctx, &ev)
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

// receive takes the next event of the pipeline.
func (r *run[T]) receive(ctx context.Context, ev *stream.Event[T]) error {
	if !r.opts.SaveSecrets {
		if err := checkNoSecret(ev); err != nil {
			return err
		}
	}
	batch, err := r.reconcile(ctx, ev)
	if err != nil || len(batch) == 0 {
		return err
	}
	saveFirst := r.mustBeSavedFirst(batch)
	r.enqueue(batch)

	switch {
	case r.gathering == nil && !saveFirst && !r.baselineChanged:
		return r.deliverQueue(ctx)
	case r.lastSaveTook == 0 || len(r.queue) >= maxGathered:
		return r.saveAndDeliver(ctx)
	case r.gathering == nil:
		r.gathering = time.After(min(r.lastSaveTook, maxGatherTime))
	}
	return nil
}

// mustBeSavedFirst reports whether a crash right after the reader has handled a batch could leave the reader wrong for good.
// If the server undoes a change while the process is down, a list shows no difference from an earlier save.
// A reader that gets the whole view at each start is put right by that, except for the objects that the view lacks.
func (r *run[T]) mustBeSavedFirst(batch []stream.Event[T]) bool {
	for i := range batch {
		if t := batch[i].Type; t == stream.Added || r.opts.ChangesOnly && t.IsChange() {
			return true
		}
	}
	return false
}

func (r *run[T]) saveAndDeliver(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	began := time.Now()
	if err := r.save(ctx); err != nil {
		return err
	}
	r.gathering, r.lastSaveTook = nil, time.Since(began)
	return r.deliverQueue(ctx)
}

func (r *run[T]) deliverQueue(ctx context.Context) error { return r.deliverQueued(ctx, len(r.queue)) }

// deliverQueued hands the oldest queued events to the reader. That may take hours, so it saves the progress on the way.
func (r *run[T]) deliverQueued(ctx context.Context, count int) error {
	handled := 0 // but not finished
	for range count {
		ev := &r.queue[handled]
		if err := r.deliver(ctx, ev); err != nil {
			return err
		}
		handled++
		if ev.Continues && r.opts.WholeBatches {
			continue
		}
		onlyMovesCursor := handled == 1 && ev.Type == stream.Progress && ev.Cause == 0
		r.finish(handled)
		handled = 0

		r.planSave(onlyMovesCursor)
		if ctx.Err() == nil && !time.Now().Before(r.saveDue) {
			if err := r.saveAsPlanned(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run[T]) deliver(ctx context.Context, ev *stream.Event[T]) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if ev.Type.IsMarker() && r.begun {
		r.health = ev.Health
	}
	ev.Health = r.health
	return r.handle(*ev)
}

func (r *run[T]) planSave(onlyCursorMoved bool) {
	wait := r.opts.Interval
	if onlyCursorMoved {
		wait = min(wait, math.MaxInt64/idleFactor) * idleFactor
	}
	if at := time.Now().Add(wait); r.saveDue.IsZero() || at.Before(r.saveDue) {
		r.saveDue = at
		r.saveTimer.Reset(wait)
	}
}

func (r *run[T]) saveAsPlanned(ctx context.Context) error {
	r.saveDue = time.Time{}
	r.saveTimer.Stop()
	return r.save(ctx)
}
