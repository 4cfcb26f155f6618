package stream

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// Restart runs p again whenever it ends with an error, after a delay that grows to a minute.
// The reader gets Stale with that error, and keeps its view. Once the next run has listed,
// the reader gets only the difference. Use it where nobody could act on the error.
//
// It ends when p ends without an error, and on a mistake in the program, which no retry can mend.
func Restart[T any](p Pipeline[T]) Pipeline[T] {
	pipe.NotNil("stream.Restart", p == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		var runs history[T]
		to := NewEmitter(ctx, out)
		for retry := newRetry(ctx); ; {
			err := p.Batches(ctx, func(batch []Event[T]) error { return to.sendAll(runs.next(batch)) })
			if err == nil || pipe.IsMistake(err) || ctx.Err() != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			if err := to.sendAll(runs.interrupt(err)); err != nil {
				return err
			}
			if err := retry(); err != nil {
				return err
			}
		}
	}
}

// newRetry returns a function that waits until a failed pipeline may run again, and counts that as a reconnect.
func newRetry(ctx context.Context) func() error {
	pacer := pipe.NewPacer()
	return func() error {
		if err := pacer.Wait(ctx); err != nil {
			return err
		}
		scope.Of(ctx).Meters().Add(scope.Reconnects, 1)
		return nil
	}
}

// A history makes one valid history out of several runs of a pipeline. After a run has failed:
//
//  1. interrupt tells the reader Stale.
//  2. The events of the next run wait in a backlog until that run is usable, so the reader stays Stale for that long.
//  3. From then on, a [Reconciler] turns the events into the difference from the reader's view.
type history[T any] struct {
	reader     View[T]        // all that has been returned so far
	failure    error          // why the reader is Stale; nil unless this is step 2
	waiting    *backlog[T]    // nil unless this is step 2
	reconciler *Reconciler[T] // nil unless this is step 3
}

// interrupt notes that a run has ended, and returns the events that say so.
func (h *history[T]) interrupt(reason error) []Event[T] {
	h.waiting, h.reconciler = newBacklog(new(View[T])), nil
	return h.stale(reason)
}

// stale returns a Stale event, unless the reader knows this reason already.
func (h *history[T]) stale(reason error) []Event[T] {
	if sameReason(h.failure, reason) {
		return nil
	}
	h.failure = reason
	ev := Event[T]{Type: Stale, Cursor: h.reader.Cursor(""), Err: reason, Health: h.reader.Health().ended(reason)}
	h.reader.Apply(ev)
	return []Event[T]{ev}
}

// next takes a batch of the present run, and returns the reader's events, which may be none.
func (h *history[T]) next(batch []Event[T]) []Event[T] {
	if h.waiting != nil {
		for i := range batch {
			h.waiting.add(&batch[i])
		}
		if health := batch[len(batch)-1].Health; !health.Usable() {
			return h.stale(cmp.Or(health.Err, h.failure))
		}
		batch = h.endWait()
	}
	if h.reconciler != nil {
		batch = h.reconcile(batch)
	}
	for i := range batch {
		h.reader.Apply(batch[i])
	}
	return batch
}

// endWait returns all that the present run has sent so far.
func (h *history[T]) endWait() []Event[T] {
	events := h.waiting.take()
	h.failure, h.waiting, h.reconciler = nil, nil, NewReconciler(&h.reader, ReconcileOptions{})

	// The Stale event had the empty origin, and a merge of fixed members sends no Synced for that.
	answersStale := func(ev Event[T]) bool { return ev.Key.Origin == "" && (ev.Type == Synced || ev.Type == Stale) }
	if !slices.ContainsFunc(events, answersStale) {
		last := &events[len(events)-1]
		last.Continues = true
		events = append(events, Event[T]{Type: Synced, Cause: Listed, Health: last.Health})
	}
	return events
}

func (h *history[T]) reconcile(batch []Event[T]) (events []Event[T]) {
	for i := range batch {
		events = append(events, h.reconciler.Next(batch[i])...)
	}
	if h.reconciler.Done() {
		h.reconciler = nil
	}
	return events
}

// passesUnchanged reports whether the present run's events need no more correction.
func (h *history[T]) passesUnchanged() bool { return h.waiting == nil && h.reconciler == nil }
