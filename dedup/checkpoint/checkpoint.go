// Package checkpoint lets a stream go on after its process restarts. While the saved cursor
// is valid, it needs no list. Once the cursor has expired, it still reports the deletes that it missed.
//
// A checkpoint has two ends. [Checkpoint.ListWatch], which kubestream.Options sets up
// for you, starts the pipeline from the saved view. [Checkpoint.Run] hands the events
// to your code, and saves the view of those that your code has finished with. You may put any
// stages between the two. After a stage that changes the states, such as Map, every start needs a list.
//
// Delivery is at least once: after a crash, the events since the last save come again.
// If the cursor has expired by then, or with Coalesce, only their net effect comes. So if a
// change was handled after the last save and then undone on the server, no event takes it back.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// Errors for a checkpoint that cannot be used. The stored data is left as it is.
var (
	// ErrDamaged means that the data is cut short or altered, or is not a checkpoint.
	ErrDamaged = errors.New("the checkpoint is damaged")
	// ErrMismatch means that the checkpoint is for another query, type or cluster, or is from a later release.
	ErrMismatch = errors.New("the checkpoint does not fit")
	// ErrInUse means that another run, in this process or another, is using the same [File].
	ErrInUse = errors.New("the checkpoint is in use by another process or stream")
)

// lastSaveTimeout is how long saving may go on once the run has ended.
const lastSaveTimeout = 30 * time.Second

// Options adjust a [Checkpoint].
type Options[T any] struct {
	// ChangesOnly resumes with only what has changed since the save, for a reader whose
	// own state has survived. By default the saved view comes first, as Added.
	ChangesOnly bool

	// Interval is the longest that a finished change waits to be saved. The default is 2 s.
	// A cursor that has moved with no change waits 30 times as long.
	Interval time.Duration

	// Label describes whatever shapes the view and is unknown to the backend, such as a
	// filter. A checkpoint that was saved under another label is refused.
	Label string

	// Equal compares a saved state with the present one. Set it if the pipeline has its own comparison.
	Equal func(old, current T) bool
}

// A Checkpoint saves and restores the view of one pipeline. States are stored as JSON,
// so T must survive encoding/json. They are not encrypted, so a checkpoint of Secrets holds their data.
type Checkpoint[T any] struct {
	storage Storage
	opts    Options[T]
}

// New returns a checkpoint that is kept in storage, which is usually a [File].
func New[T any](storage Storage, opts Options[T]) *Checkpoint[T] {
	opts.Interval = cmp.Or(max(opts.Interval, 0), 2*time.Second)
	return &Checkpoint[T]{storage: storage, opts: opts}
}

// ListWatch is [source.ListWatch], starting from what was saved for its origin.
func (c *Checkpoint[T]) ListWatch(b source.Backend[T], opts source.Options) source.Source[T] {
	return func(ctx context.Context, out chan<- source.Item[T]) (*source.Session[T], error) {
		link := scope.Of(ctx)
		running, ok := link.Checkpoint(c)
		if !ok {
			return nil, errors.New("a pipeline with a checkpoint must be run by the checkpoint's Run")
		}
		if claims, reaches := running.Run.(*claims[T]); reaches {
			saved, cursor, err := claims.claim(running.Origin, b, running.Converted)
			if err != nil {
				return nil, fmt.Errorf("load %s: %w", nameOf(c.storage), err)
			}
			if saved != nil && scope.Restore(link, saved, cursor) {
				ctx = scope.Resuming(ctx, cursor)
			}
		}
		return source.ListWatch(b, opts)(ctx, out)
	}
}

// Run runs p and calls handle with each event, Progress included, on the caller's
// goroutine. An event counts as finished once handle has returned nil for it and for
// the rest of its batch. Run saves at intervals and at its end.
//
// It returns when p or ctx ends or when handle or the storage fails, with the reason.
func (c *Checkpoint[T]) Run(ctx context.Context, p stream.Pipeline[T], handle func(stream.Event[T]) error) error {
	if c.storage == nil || handle == nil {
		return errors.New("a checkpoint needs a storage and a handler")
	}
	if file, ok := c.storage.(interface{ lock() (func(), error) }); ok {
		unlock, err := file.lock()
		if err != nil {
			return fmt.Errorf("load %s: %w", nameOf(c.storage), err)
		}
		defer unlock()
	}
	r, err := c.load(ctx, handle)
	if err != nil {
		return fmt.Errorf("load %s: %w", nameOf(c.storage), err)
	}
	defer r.saver.background.Wait()

	// Unbuffered, since a queue of old events would undo Coalesce.
	err = pipe.Connect(scope.Checkpointed(ctx, c, r.claims), p, func(events <-chan stream.Event[T]) error {
		return r.consume(ctx, events)
	})

	// The usual reason to be here is that ctx has ended.
	lastCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
	defer cancel()
	return cmp.Or(r.saver.saveLast(lastCtx), err)
}

func nameOf(storage Storage) string {
	if file, ok := storage.(File); ok {
		return "checkpoint " + string(file)
	}
	return "checkpoint"
}
