package queue

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// An Input makes a pipeline of any type into a source of keys. Make one with [Keys] or [KeysOf].
//
// If the handler reads a store, pass the pipeline through that store's Track first.
// The handler then finds the store at least as new as the change that woke it.
type Input struct {
	follow func(ctx context.Context, q *Queue, synced func()) error
}

// Keys asks for a run of each object of p that is added, modified or deleted.
func Keys[T any](p stream.Pipeline[T]) Input {
	return newInput(p, func(q *Queue, ev *stream.Event[T]) {
		q.add(ev.Key, ev.Type != stream.Modified)
	})
}

// KeysOf asks for runs of the keys that related returns for each changed object of p, such as
// the key of its owner. Build them with [stream.Key.WithName], which keeps the origin of a merge.
//
// Related is called with the state before the change and with the state after it, so an object
// that changes owners wakes both. The Final state of a deleted object may be one that a filter
// of p rejects. If related panics on that state, the state is ignored.
func KeysOf[T any](p stream.Pipeline[T], related func(key stream.Key, object T) []stream.Key) Input {
	if related == nil {
		return Input{}
	}
	return newInput(p, func(q *Queue, ev *stream.Event[T]) {
		keys := related(ev.Key, ev.Object)
		var others []stream.Key
		switch ev.Type {
		case stream.Modified:
			others = related(ev.Key, ev.Old)
		case stream.Deleted:
			pipe.Try(func() { others = related(ev.Key, ev.Final) })
		}
		// Under one lock, so that a key that is named twice runs once.
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, list := range [][]stream.Key{others, keys} {
			for _, key := range list {
				q.addLocked(key, false)
			}
		}
	})
}

func newInput[T any](p stream.Pipeline[T], changed func(*Queue, *stream.Event[T])) Input {
	if p == nil {
		return Input{}
	}
	return Input{func(ctx context.Context, q *Queue, synced func()) error {
		return p.Each(ctx, func(ev stream.Event[T]) error {
			switch {
			case ev.Type.IsChange():
				changed(q, &ev)
			case ev.Health.Synced && !ev.Continues:
				synced()
			}
			return nil
		})
	}}
}
