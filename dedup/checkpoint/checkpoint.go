// Package checkpoint lets a stream go on after its process restarts.
//
// A checkpoint has two ends. At a source that is given the checkpoint, through kubestream.Options, it saves
// what the server said: a table of states, and their cursor. At the reader, in [Checkpoint.Run], it saves the view.
// A restart plays the table through today's stages, gives the reader the difference from the saved view,
// and watches on from the cursor. If the checkpoint cannot prove that the source is the same, the source lists instead.
//
// Delivery is at least once. The events that the reader may not have finished come again after a crash.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// Errors for a checkpoint that cannot be used. The stored data is left as it is.
var (
	// ErrDamaged means that the data is cut short or altered, or is not a checkpoint.
	ErrDamaged = errors.New("the checkpoint is damaged")
	// ErrMismatch means that the checkpoint has another type of state or another label, or is from a later release.
	ErrMismatch = errors.New("the checkpoint does not fit")
	// ErrInUse means that another run, in this process or another, holds the checkpoint or has just saved it.
	ErrInUse = errors.New("the checkpoint is in use by another process or stream")
)

// lastSaveTimeout is how long saving may go on once the run has ended.
const lastSaveTimeout = 30 * time.Second

// Options adjust a [Checkpoint].
type Options[T any] struct {
	// ChangesOnly resumes with only what has changed since the save, for a reader whose
	// own state has survived. By default the saved view comes first, as Added.
	ChangesOnly bool

	// Interval is the longest that a finished change waits to be saved as finished. The default is 2 s.
	// A cursor that has moved with no change waits 30 times as long.
	Interval time.Duration

	// Label says whose checkpoint this is. One that was saved under another label is refused.
	Label string
}

// A Checkpoint saves and restores one pipeline, whose reader gets states of the type T.
// States are stored as JSON, and are not encrypted.
type Checkpoint[T any] struct {
	storage Storage
	opts    Options[T]
}

// New returns a checkpoint that is kept in storage, which is usually a [File].
func New[T any](storage Storage, opts Options[T]) *Checkpoint[T] {
	pipe.NotNil("checkpoint.New", storage == nil)
	opts.Interval = cmp.Or(max(opts.Interval, 0), 2*time.Second)
	return &Checkpoint[T]{storage: storage, opts: opts}
}

// Run runs p and calls handle with each event, Progress included, on the caller's goroutine.
// An event counts as finished once handle has returned nil for it and for the rest of its batch.
//
// It returns when p or ctx ends or when handle or the storage fails, with the reason. It saves once more before that.
func (c *Checkpoint[T]) Run(ctx context.Context, p stream.Pipeline[T], handle func(stream.Event[T]) error) error {
	pipe.NotNil("Checkpoint.Run", p == nil || handle == nil)
	if file, ok := c.storage.(File); ok {
		unlock, err := file.lock()
		if err != nil {
			return failedTo("load", c.storage, err)
		}
		defer unlock()
	}
	s, err := load[T](ctx, c.storage, c.opts.Label)
	if err != nil {
		return failedTo("load", c.storage, err)
	}
	defer s.abandonRewrite()

	// Unbuffered, since a queue of old events would undo Coalesce.
	err = pipe.Connect(scope.Checkpointed(ctx, c, s.tables), p, func(events <-chan stream.Event[T]) error {
		return newRun(s, c.opts, handle).consume(ctx, events)
	})

	// The usual reason to be here is that ctx has ended.
	lastCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
	defer cancel()
	return cmp.Or(s.saveLast(lastCtx), err)
}

func failedTo(verb string, storage Storage, err error) error {
	if err == nil {
		return nil
	}
	if file, ok := storage.(File); ok {
		return fmt.Errorf("%s checkpoint %s: %w", verb, string(file), err)
	}
	return fmt.Errorf("%s checkpoint: %w", verb, err)
}
