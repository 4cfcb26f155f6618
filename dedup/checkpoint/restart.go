package checkpoint

import (
	"context"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// After a restart the pipeline announces every object afresh, but the reader already has the saved view. So a run has three phases:
//
//  1. Until some server has been reached, the reader gets only markers. A program that cannot start acts on nothing.
//  2. The reader gets what the last run left.
//  3. A stream.Reconciler turns the pipeline's events into the difference from that.

// reconcile takes the next event of the pipeline. At the end of a batch, it returns what the reader has to get.
func (r *run[T]) reconcile(ctx context.Context, ev *stream.Event[T]) ([]stream.Event[T], error) {
	if ev.Type == stream.Synced && r.reset[ev.Key.Origin] {
		ev.Cause = stream.Reset
		delete(r.reset, ev.Key.Origin)
	}
	if !r.begun {
		if !showsServer(ev) {
			r.batch = append(r.batch, *ev)
			return nil, r.deliverEarly(ctx)
		}
		if err := r.begin(ctx); err != nil {
			return nil, err
		}
	}
	if r.reconciler == nil {
		r.batch = append(r.batch, *ev)
		if ev.Continues {
			return nil, nil
		}
		batch := r.batch
		r.batch = nil
		return batch, nil
	}

	batch := r.reconciler.Next(*ev)
	if len(r.listed) > 0 {
		r.explainDeletes(batch)
		clear(r.listed)
	}
	if r.reconciler.Done() {
		r.reconciler = nil
	}
	return batch, nil
}

// showsServer reports whether an event shows that a server has been reached.
func showsServer[T any](ev *stream.Event[T]) bool {
	return isNews(ev) || !ev.Type.IsMarker() || ev.Type == stream.Synced || ev.Health.Usable()
}

// deliverEarly passes on a batch of markers that has come before any server was reached, once it is whole.
func (r *run[T]) deliverEarly(ctx context.Context) error {
	batch := r.batch
	last := &batch[len(batch)-1]
	if last.Continues {
		return nil
	}
	r.batch, r.health = nil, last.Health
	for i := range batch {
		if err := r.deliver(ctx, &batch[i]); err != nil {
			return err
		}
	}
	return nil
}

// begin gives the reader what the last run left, and starts to reconcile.
func (r *run[T]) begin(ctx context.Context) error {
	start := r.deliverView
	if r.opts.ChangesOnly {
		start = r.deliverRestOfBatch
	}
	if err := start(ctx); err != nil {
		return err
	}
	if err := r.deliverCursors(ctx); err != nil {
		return err
	}
	if err := r.deliverQueue(ctx); err != nil {
		return err
	}

	r.begun = true
	r.reconciler = stream.NewReconciler(&r.view, stream.ReconcileOptions{Restored: r.sources.isRestored, Listed: r.noteListed})
	for _, marker := range r.batch {
		r.reconciler.Next(marker) // it returns nothing, since their batch is still open
	}
	r.batch = nil
	return nil
}

func (r *run[T]) deliverView(ctx context.Context) error {
	for key, state := range r.view.All() {
		ev := stream.Event[T]{Type: stream.Added, Continues: true, Key: key, UID: r.view.UID(key), Cursor: r.view.Cursor(key.Origin), Object: state}
		if err := r.deliver(ctx, &ev); err != nil {
			return err
		}
	}
	return nil
}

// deliverRestOfBatch completes the batch in which the last run stopped, if it did. Only then are the cursors true.
func (r *run[T]) deliverRestOfBatch(ctx context.Context) error {
	if !r.inBatch {
		return nil
	}
	// Only a marker can tell the reader that it is not synced.
	if err := r.deliver(ctx, &stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: r.queue[0].Key.Origin}}); err != nil {
		return err
	}
	last := slices.IndexFunc(r.queue, func(ev stream.Event[T]) bool { return !ev.Continues })
	return r.deliverQueued(ctx, last+1)
}

// deliverCursors sends a Progress for each origin. After deliverView, they close its batch.
func (r *run[T]) deliverCursors(ctx context.Context) error {
	for i, origin := range sortedKeys(r.origins) {
		ev := stream.Event[T]{Type: stream.Progress, Key: stream.Key{Origin: origin}, Cursor: r.view.Cursor(origin)}
		ev.Continues = !r.opts.ChangesOnly && i < len(r.origins)-1
		if err := r.deliver(ctx, &ev); err != nil {
			return err
		}
	}
	return nil
}

func (r *run[T]) noteListed(origin, cursor string) {
	r.listed[origin] = true
	r.sources.dropUnless(origin, func(s *sourceStatus) bool { return s.describer != nil }) // it would fall behind the view
	r.sources.advance(origin, cursor)
}

// explainDeletes corrects the cause for a saved object that its source still has, so that one of today's stages must have dropped it.
func (r *run[T]) explainDeletes(batch []stream.Event[T]) {
	for i := range batch {
		if ev := &batch[i]; ev.Cause == stream.Missed && r.listed[ev.Key.Origin] && r.sources.holds(ev.Key, ev.UID) {
			ev.Cause = stream.Filtered
		}
	}
}
