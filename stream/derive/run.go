package derive

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// A run is one run of a join, with the joins that it reads. Each input has a goroutine,
// which takes its turn to apply a whole batch and to settle all that follows from it.
type run struct {
	ctx   context.Context
	stop  context.CancelCauseFunc
	feeds sync.WaitGroup

	turn      chan struct{} // guards what follows, and all stages and inputs; not a mutex, as waiting must end with ctx
	root      settler
	inputs    map[definition]running
	synced    bool     // the root has been synced once
	live      int      // the number of feeds that may still send something
	unread    []*topic // have lost their last reader or their object in this round
	unsettled bool     // another round is needed
	round     uint64
	calls     uint64
}

var (
	errInputsEnded = errors.New("all inputs have ended")
	errNoReturn    = fmt.Errorf("derive: %w", pipe.ErrAborted)
)

// pipeline makes the pipeline of a Map, FlatMap or Group. The form sets up the stage of each run.
func pipeline[B any](form func(*stage[B])) stream.Pipeline[B] {
	return func(ctx context.Context, out chan<- stream.Event[B]) error {
		if outer, ok := ctx.Value(adopterKey{}).(adopter[B]); ok && outer.out == out {
			outer.adopt(form)
			<-ctx.Done()
			return context.Cause(ctx)
		}

		r := &run{turn: make(chan struct{}, 1), inputs: map[definition]running{}}
		r.ctx, r.stop = context.WithCancelCause(scope.SideInput(ctx))
		defer r.stop(nil)
		to := stream.NewEmitter(r.ctx, out)
		send := func(batch []stream.Event[B]) {
			r.synced = r.synced || batch[len(batch)-1].Health.Usable()
			for i := range batch {
				if to.Send(batch[i]) != nil {
					return
				}
			}
		}
		r.inTurn(r.ctx, func() { r.root = newStage(r, form, send) })
		<-r.ctx.Done()
		r.feeds.Wait()
		// An outer join that has ended passes the same cause down through ctx.
		if err := context.Cause(r.ctx); ctx.Err() != nil || !errors.Is(err, errInputsEnded) {
			return err
		}
		return nil
	}
}

// inTurn makes a change and settles the run, unless ctx ends first.
func (r *run) inTurn(ctx context.Context, change func()) {
	if pipe.Send(ctx, r.turn, struct{}{}) != nil {
		return
	}
	returned := false
	defer func() {
		if !returned {
			r.stop(errNoReturn) // a panic goes on to end the process, but runtime.Goexit does not
		}
		<-r.turn
	}()
	if ctx.Err() == nil {
		change()
		r.settle()
	}
	returned = true
}

func (r *run) settle() {
	for r.unsettled = true; r.unsettled; {
		r.unsettled = false
		r.round++
		r.root.settle()
		for _, t := range r.unread {
			t.owner.release()
		}
		r.unread = emptied(r.unread)
	}
	if r.live == 0 {
		r.stop(errInputsEnded)
	}
}

func (r *run) releaseLater(t *topic) {
	if t.owner != nil && t.unread() {
		r.unread = append(r.unread, t)
	}
}

// An adopter lets a join run as part of the join that reads it. A pipeline is only a function,
// so the outer join cannot recognize it. It offers its channel through the context instead.
// A join that is asked to send to that very channel knows that no stage stands in between.
type adopter[T any] struct {
	out   chan<- stream.Event[T]
	adopt func(form func(*stage[T]))
}

type adopterKey struct{}

// adopting returns p, with the offer to fill t directly if p is a join.
func adopting[T any](f *feed, p stream.Pipeline[T], t *table[T]) stream.Pipeline[T] {
	adopt := func(form func(*stage[T])) {
		f.run.inTurn(f.ctx, func() {
			if t.join == nil {
				t.join = newStage(f.run, form, t.apply)
				f.retire()
			}
		})
	}
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		return p(context.WithValue(ctx, adopterKey{}, adopter[T]{out, adopt}), out)
	}
}
