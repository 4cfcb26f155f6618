// Package checkpoint lets a stream go on after its process restarts.
//
// Make a checkpoint with [New], set it as the Checkpoint in the options of kubestream.Pipeline, and run the
// pipeline with [Checkpoint.Run]. A pipeline that has the checkpoint in its options is called a source.
//
// The checkpoint saves the objects and the cursor of each source, and the view that the reader has finished with.
// A restart sends the saved objects through the stages that the program has now, gives the reader the difference from its view,
// and watches on from the cursor. If the checkpoint cannot prove that a source is the same, that source lists instead.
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

// ErrSecret ends a run that would save the values of a Secret. See [Options.SaveSecrets].
var ErrSecret = errors.New("the checkpoint would hold the values of a Secret")

// ErrNotDelivered is for a handler that finds that events which it has already accepted may be lost, as in
// the buffer of a broken pipe. If it is in the reason why a run ends, the run saves nothing more.
// So the events since the last save come again, as after a crash.
var ErrNotDelivered = errors.New("the latest events may not have been delivered")

// lastSaveTimeout is how long saving may go on once the run has ended.
const lastSaveTimeout = 30 * time.Second

// Options adjust a [Checkpoint].
type Options[T any] struct {
	// ChangesOnly resumes with only what has changed since the save, for a reader whose
	// own state has survived. By default the saved view comes first, as Added.
	ChangesOnly bool

	// FromNow is ChangesOnly, and does not announce the objects that exist when the checkpoint is first used.
	// The reader hears of them only once they change or go. A member that joins a merge later is announced in full.
	FromNow bool

	// WholeBatches finishes an event only together with the rest of its batch, for a handler that collects
	// a batch before it acts. A batch that was interrupted then comes again from its start. That is always so without ChangesOnly.
	WholeBatches bool

	// SaveSecrets allows the values of Secrets in the checkpoint. By default, a source of Secrets is not saved, and lists
	// at each start. If a Secret reaches the handler's states with its values, the run ends with [ErrSecret] instead.
	SaveSecrets bool

	// Interval is the longest that a finished change waits to be saved as finished. The default is 2 s.
	// A cursor that has moved with no change waits 30 times as long.
	Interval time.Duration

	// Label says whose checkpoint this is. One that was saved under another label is refused.
	Label string
}

// A Checkpoint saves and restores one pipeline, whose reader gets states of the type T.
// Built-in API objects are stored as protobuf, and other states as JSON. Nothing is encrypted.
type Checkpoint[T any] struct {
	// A checkpoint has two ends, with the user's stages between them:
	//
	//	source ──> Wrap ──> stages ──> Run ──> queue ──> handler ──> view
	//	            │                           │                     │
	//	        savedSource ─────────────────> saver <────────────────┘
	//
	//  1. Wrap notes each event of a source as pending, on that source's goroutine (savedsource.go).
	//  2. Run puts each batch in the queue, and brings the savedSource up to the batch's cursor (run.go).
	//  3. If a crash could otherwise hide an event for good, the queue is saved first (saver.go).
	//  4. The handler gets the events. Each finished one moves from the queue to the view, which is saved a little later.
	//
	// So the sources, the queue and the view of one save always agree. All but step 1 happens on the goroutine of Run.
	// The next run reads them back (load.go), and goes on from there (restart.go).

	storage Storage
	opts    Options[T]
}

// New returns a checkpoint that is kept in storage, which is usually a [File].
func New[T any](storage Storage, opts Options[T]) *Checkpoint[T] {
	pipe.NotNil("checkpoint.New", storage == nil)
	opts.Interval = cmp.Or(max(opts.Interval, 0), 2*time.Second)
	opts.ChangesOnly = opts.ChangesOnly || opts.FromNow
	opts.WholeBatches = opts.WholeBatches || !opts.ChangesOnly
	return &Checkpoint[T]{storage: storage, opts: opts}
}

// Run runs p and calls handle with each event, Progress included, on the caller's goroutine.
// An event counts as finished once handle has returned nil for it, unless [Options.WholeBatches] applies.
//
// It returns when p or ctx ends or when handle or the storage fails, with the reason. It saves once more before that.
func (c *Checkpoint[T]) Run(ctx context.Context, p stream.Pipeline[T], handle func(stream.Event[T]) error) error {
	pipe.NotNil("Checkpoint.Run", p == nil || handle == nil)
	s, err := load(ctx, c.storage, c.opts)
	if err != nil {
		return failedTo("load", c.storage, err)
	}
	defer s.medium.close()

	// Unbuffered, since a queue of old events would undo Coalesce.
	err = pipe.Connect(scope.Checkpointed(ctx, c, s.sources, s.loadedQueries), p, func(events <-chan stream.Event[T]) error {
		return newRun(s, c.opts, handle).consume(ctx, events)
	})
	if errors.Is(err, ErrNotDelivered) {
		return err
	}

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
