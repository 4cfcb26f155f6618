package stream

import "context"

// Handlers are callbacks for the events of a pipeline. Any may be nil.
type Handlers[T any] struct {
	Added, Modified, Deleted, Skipped, Synced, Stale func(Event[T])
}

// Run runs p and calls the handlers, one at a time and in order, on the caller's
// goroutine. It returns when p or ctx ends, with the reason.
func (h Handlers[T]) Run(ctx context.Context, p Pipeline[T]) error {
	byType := map[Type]func(Event[T]){
		Added: h.Added, Modified: h.Modified, Deleted: h.Deleted,
		Skipped: h.Skipped, Synced: h.Synced, Stale: h.Stale,
	}
	return p.Each(ctx, func(ev Event[T]) error {
		if handle := byType[ev.Type]; handle != nil {
			handle(ev)
		}
		return nil
	})
}
