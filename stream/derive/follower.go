package derive

import (
	"context"
	"errors"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

var errEndedEarly = errors.New("derive: an input ended before its first list")

// A follower runs the pipeline of an input, or of one key of an on-demand input, on a goroutine of its own.
type follower struct {
	run    *run
	ctx    context.Context
	cancel context.CancelFunc
	active bool // it may still send something
}

func (r *run) newFollower(id inputID) *follower {
	ctx, isCycle := enterInput(r.ctx, id)
	if isCycle {
		r.stop(errCycle)
	}
	f := &follower{run: r, active: true}
	f.ctx, f.cancel = context.WithCancel(ctx)
	r.active++
	return f
}

// finish notes that the follower will send nothing more.
func (f *follower) finish() {
	if f.active {
		f.active = false
		f.run.active--
	}
}

// close stops the follower. It does not wait, since the follower may be waiting for the run's lock.
func (f *follower) close() {
	f.finish()
	f.cancel()
}

// follow runs p on a new goroutine, and calls both functions with the run's lock held. The function apply gets
// each batch, and must not keep the slice. The function ended gets p's error, and says whether to run p again.
func follow[T any](f *follower, p stream.Pipeline[T], apply func([]stream.Event[T]), ended func(error) (again bool)) {
	f.run.followers.Go(func() {
		defer f.cancel()
		for pacer := pipe.NewPacer(); f.ctx.Err() == nil; {
			err := runOnce(f, p, apply)
			again := false
			f.run.update(f.ctx, func() {
				again = ended(err)
				if !again {
					f.finish()
				}
			})
			if !again {
				return
			}
			_ = pacer.Wait(f.ctx) // the loop's condition sees the end of the context
		}
	})
}

func runOnce[T any](f *follower, p stream.Pipeline[T], apply func([]stream.Event[T])) error {
	var batch []stream.Event[T]
	applyBatch := func() { apply(batch) }
	return pipe.Drain(f.ctx, p, func(ev *stream.Event[T]) error {
		if len(batch) == cap(batch) {
			batch = slices.Grow(batch, len(batch)) // append alone would copy a large list five times over
		}
		batch = append(batch, *ev)
		if !ev.Continues {
			f.run.update(f.ctx, applyBatch)
			batch = emptied(batch)
		}
		return nil
	})
}
