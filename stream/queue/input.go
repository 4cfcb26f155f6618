package queue

import (
	"context"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// An Input makes a pipeline of any type into a source of keys. Make one with [Keys] or [KeysOf].
//
// If the handler reads a store, pass the pipeline through that store's Track first.
// The handler then finds the store at least as new as the change that woke it.
type Input struct {
	follow func(ctx context.Context, f *follower) error
}

// Keys asks for a run of each object of p that is added, modified or deleted.
//
// While an object of p cannot be decoded, its key does not run, whoever asks: the handler
// would take the object for deleted, or act on an old state. The run follows when the skip ends.
func Keys[T any](p stream.Pipeline[T]) Input {
	pipe.NotNil("queue.Keys", p == nil)
	return newInput(p, func(f *follower, ev *stream.Event[T]) {
		f.changes = append(f.changes, keyChange{ev.Key, ev.Type})
	})
}

// KeysOf asks for runs of the keys that related returns for each changed object of p, such as
// the key of its owner. Build them with [stream.Key.WithName], which keeps the origin of a merge.
//
// The function related is called with the state before the change and with the state after it, so an object
// that changes owners wakes both. It never gets a state that a filter of p has rejected.
func KeysOf[T any](p stream.Pipeline[T], related func(key stream.Key, object T) []stream.Key) Input {
	pipe.NotNil("queue.KeysOf", p == nil || related == nil)
	return newInput(p, func(f *follower, ev *stream.Event[T]) {
		wake := func(object T) {
			for _, key := range related(ev.Key, object) {
				f.changes = append(f.changes, keyChange{key, stream.Modified})
			}
		}
		switch {
		case !ev.Type.IsChange():
			return
		case ev.Type == stream.Modified:
			wake(ev.Old)
		case ev.Type == stream.Deleted && ev.Cause != stream.Filtered:
			wake(ev.Final)
		}
		wake(ev.Object)
	})
}

// A follower is the state of one input of a running queue.
type follower struct {
	queue   *Queue
	log     *zap.Logger
	synced  func()      // tells the queue that the input is usable
	changes []keyChange // of the open batch
	stale   bool

	// The queue's lock guards these.
	health   stream.Health
	heldBack map[stream.Key]request // the runs that wait for a member of this input to list
}

// A keyChange says what has happened to a key.
type keyChange struct {
	key  stream.Key
	what stream.Type
}

func newInput[T any](p stream.Pipeline[T], take func(*follower, *stream.Event[T])) Input {
	return Input{func(ctx context.Context, f *follower) error {
		return pipe.Drain(ctx, p, func(ev *stream.Event[T]) error {
			f.logEvent(ev.Type, ev.Key, ev.Err, ev.Health)
			if !ev.Type.IsMarker() {
				take(f, ev)
			}
			if !ev.Continues {
				f.endBatch()
				if ev.Type.IsMarker() {
					f.setHealth(ev.Health)
				}
				if ev.Health.Usable() {
					f.synced()
				}
			}
			return nil
		})
	}}
}

func (f *follower) logEvent(what stream.Type, key stream.Key, reason error, health stream.Health) {
	switch {
	case what == stream.Stale:
		f.stale = true
		f.log.Warn("an input has lost its server, and is retrying", zap.String("origin", key.Origin), zap.Error(reason))
	case what == stream.Skipped:
		f.log.Warn("an object cannot be decoded", zap.Stringer("key", key), zap.Error(reason))
	case f.stale && what.IsMarker() && health.OK():
		f.stale = false
		f.log.Info("the input has recovered")
	}
}

// endBatch applies the changes under one lock. So a key that is named twice
// runs once, and a key that is deleted and then skipped does not run at all.
func (f *follower) endBatch() {
	if len(f.changes) == 0 {
		return
	}
	q := f.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, n := range f.changes {
		switch n.what {
		case stream.Skipped:
			q.skipLocked(n.key, f)
		case stream.Unskipped:
			q.unskipLocked(n.key, f)
		default:
			q.addLocked(n.key, n.what != stream.Modified)
		}
	}
	f.changes = f.changes[:0]
	if cap(f.changes) > pipe.Burst {
		f.changes = nil // so that a list leaves no memory behind
	}
}
