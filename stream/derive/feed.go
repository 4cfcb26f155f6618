package derive

import (
	"context"
	"errors"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

var errEndedEarly = errors.New("derive: an input ended before its first list")

// A feed runs the pipeline of an input, or of one key of an on-demand input.
type feed struct {
	run    *run
	ctx    context.Context
	cancel context.CancelFunc
	live   bool
}

type feedID struct {
	input definition
	key   stream.Key
}

// outerFeedsKey is the context key of the feeds that a pipeline runs inside. A join that reads
// itself through some other stage would otherwise start new runs until the memory is gone.
type outerFeedsKey struct{}

func (r *run) newFeed(id feedID) *feed {
	outer, _ := r.ctx.Value(outerFeedsKey{}).([]feedID)
	if slices.Contains(outer, id) {
		r.stop(errCycle)
	}
	f := &feed{run: r, live: true}
	f.ctx, f.cancel = context.WithCancel(context.WithValue(r.ctx, outerFeedsKey{}, append(slices.Clip(outer), id)))
	r.live++
	return f
}

// retire notes that the feed will send nothing more.
func (f *feed) retire() {
	if f.live {
		f.live = false
		f.run.live--
	}
}

// close stops the feed. It does not wait, since the feed may be waiting for the turn.
func (f *feed) close() {
	f.retire()
	f.cancel()
}

// follow runs p on a new goroutine, and calls both functions in the run's turn. Apply gets each
// batch, and must not keep the slice. Ended is told why p has returned, and says whether to run it again.
func follow[T any](f *feed, p stream.Pipeline[T], apply func([]stream.Event[T]), ended func(error) (again bool)) {
	f.run.feeds.Go(func() {
		defer f.cancel()
		for pacer := pipe.NewPacer(); f.ctx.Err() == nil; {
			err, again := runOnce(f, p, apply), false
			f.run.inTurn(f.ctx, func() {
				if again = ended(err); !again {
					f.retire()
				}
			})
			if !again || pacer.Wait(f.ctx) != nil {
				return
			}
		}
	})
}

func runOnce[T any](f *feed, p stream.Pipeline[T], apply func([]stream.Event[T])) error {
	var batch []stream.Event[T]
	applyBatch := func() { apply(batch) }
	return pipe.Drain(f.ctx, p, func(ev *stream.Event[T]) error {
		if len(batch) == cap(batch) {
			batch = slices.Grow(batch, len(batch)) // append alone would copy a large list five times over
		}
		if batch = append(batch, *ev); !ev.Continues {
			f.run.inTurn(f.ctx, applyBatch)
			batch = emptied(batch)
		}
		return nil
	})
}
