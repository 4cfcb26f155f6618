package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/scope"
)

// Handlers are callbacks for the events of a pipeline. Any may be nil.
type Handlers[T any] struct {
	Added, Modified, Deleted, Skipped, Unskipped, Synced, Stale func(Event[T])

	// Progress gets the Progress events that close a batch, change the health or end an origin.
	// A merge recovers in this way when its only stale input leaves.
	Progress func(Event[T])

	// Settled is called whenever the view is a true one again: after the handler of the last
	// event of a batch, or of an event outside any batch. It gets the health at that moment.
	Settled func(Health)
}

// Run runs p and calls the handlers, one at a time and in order, on the caller's
// goroutine. It returns when p or ctx ends, with the reason.
func (h Handlers[T]) Run(ctx context.Context, p Pipeline[T]) error {
	byType := map[Type]func(Event[T]){
		Added: h.Added, Modified: h.Modified, Deleted: h.Deleted,
		Skipped: h.Skipped, Unskipped: h.Unskipped, Synced: h.Synced, Stale: h.Stale, Progress: h.Progress,
	}
	var reader readerState[T]
	return p.Each(scope.Cut(ctx), func(ev Event[T]) error {
		onlyCursor := reader.advance(&ev)
		if onlyCursor {
			return nil
		}
		if handle := byType[ev.Type]; handle != nil {
			handle(ev)
		}
		if h.Settled != nil && !ev.Continues {
			h.Settled(ev.Health)
		}
		return nil
	})
}
