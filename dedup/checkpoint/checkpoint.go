// Package checkpoint lets a stream go on after its process restarts: with no list
// while the cursor is valid, and with the deletes that it missed when it is not.
//
// A checkpoint has two ends. [Checkpoint.ListWatch], which kubestream.Options sets up
// for you, starts the pipeline from the saved view. [Checkpoint.Run] hands the events
// to your code, and saves the view of those that it has finished with. Between the two
// there may be filters, merges and coalescing. Use source.Project in place of Map.
//
// Delivery is at least once: after a crash, the events since the last save come again.
// If the cursor has expired by then, or with Coalesce, their net effect comes instead, so a
// change that was handled after the last save and then undone is not taken back.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// Errors for a checkpoint that cannot be used. It is left as it is.
var (
	// ErrDamaged means that it is cut short, altered, or no checkpoint at all.
	ErrDamaged = errors.New("the checkpoint is damaged")
	// ErrMismatch means that it is for another query, type or cluster, or from a later release.
	ErrMismatch = errors.New("the checkpoint does not fit")
)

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

	// Equal is the pipeline's comparison, if it has its own.
	Equal func(old, current T) bool
}

// A Checkpoint saves and restores the view of one pipeline. States are stored as JSON,
// so T must survive encoding/json. They are not encrypted: mind that with Secrets.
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
		running, ok := scope.Of(ctx).Checkpoint(c)
		if !ok {
			return nil, errors.New("a pipeline with a checkpoint must be run by the checkpoint's Run")
		}
		r, ok := running.Run.(*run[T])
		if !ok {
			return source.ListWatch(b, opts)(ctx, out)
		}
		describe := func() source.Description { return source.Description{} }
		if describer, ok := b.(source.Describer); ok {
			describe = describer.Describe
		}
		saved, err := r.claim(running.Origin, describe)
		if err != nil {
			return nil, err
		}
		opts := opts
		if saved != nil && !running.Converted && scope.Restore(scope.Of(ctx), saved.view(), saved.Cursor) {
			opts.From = saved.Cursor
			if !slices.Equal(saved.Fingerprints, describe().Fingerprints) {
				opts.From = "" // probably a rotation, but two clusters may also have a CA in common
			}
		}
		return source.ListWatch(b, opts)(ctx, out)
	}
}

func (o *savedOrigin[T]) view() *stream.View[T] {
	view := new(stream.View[T])
	for _, object := range o.Objects {
		view.Apply(stream.Event[T]{Type: stream.Added, Key: stream.Key{Namespace: object.Namespace, Name: object.Name}, UID: object.UID, Object: object.State})
	}
	return view
}

// Run runs p and calls handle with each event, Progress included, on the caller's
// goroutine. An event is finished with once handle has returned nil for it and for
// the rest of its batch. Run saves at intervals and at its end.
//
// It returns when p or ctx ends or when handle or the storage fails, with the reason.
func (c *Checkpoint[T]) Run(ctx context.Context, p stream.Pipeline[T], handle func(stream.Event[T]) error) error {
	r, err := c.load(ctx, handle)
	if err != nil {
		return fmt.Errorf("load %s: %w", nameOf(c.storage), err)
	}
	batches := func(ctx context.Context, out chan<- []stream.Event[T]) error {
		return p.Batches(ctx, func(batch []stream.Event[T]) error { return pipe.Send(ctx, out, batch) })
	}
	err = pipe.Connect(scope.Checkpointed(ctx, c, r), 0, batches, func(batches <-chan []stream.Event[T]) error {
		return r.consume(ctx, batches)
	})

	// The usual reason to be here is that ctx has ended.
	const lastSaveTimeout = 30 * time.Second
	lastCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
	defer cancel()
	if saveErr := r.save(lastCtx); saveErr != nil {
		return saveErr
	}
	return err
}

func nameOf(storage Storage) string {
	if file, ok := storage.(File); ok {
		return "checkpoint " + string(file)
	}
	return "checkpoint"
}
