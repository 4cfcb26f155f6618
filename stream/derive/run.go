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

// A run is one run of a join, with the joins that it reads directly. Each of those joins is a stage.
//
//	pipeline ─► follower ─► inputState ─► topics ─► due jobs ─► results ─► the reader, or the
//	                        and indexes             of a stage             inputState of an outer stage
//
// Each input has a follower, which is a goroutine. For each whole batch it takes the lock, and then:
//
//  1. applies the batch to the input's state, which wakes the topics of the changed keys and index values;
//  2. settles the root stage. That settles the stages that it reads, and calls the user's function for each job that is due;
//  3. sends the results that differ, and the markers, as one batch;
//  4. frees the rows, index values and on-demand watches that no job reads any more.
//
// Steps 2 to 4 are a round. There is no other goroutine, and the user's function is called only in a round.
type run struct {
	ctx       context.Context
	stop      context.CancelCauseFunc
	followers sync.WaitGroup

	// lock guards the fields below, and all stages and inputs. It is a channel, because a wait for it must end with ctx.
	lock      chan struct{}
	root      settler
	inputs    map[definition]running
	synced    bool     // the root has been synced once
	active    int      // the number of followers that may still send something
	unread    []*topic // those that have lost their last reader or their object in this round
	unsettled bool     // another round is needed
	round     uint64   // how many have begun
	calls     uint64   // how many calls of a user's function have begun
}

var (
	errInputsEnded = errors.New("all inputs have ended")
	errNoReturn    = fmt.Errorf("derive: %w", pipe.ErrAborted)
)

// pipeline makes the pipeline of a Map, FlatMap or Group. The form sets up the stage of each run.
func pipeline[B any](form func(*stage[B])) stream.Pipeline[B] {
	return func(ctx context.Context, out chan<- stream.Event[B]) error {
		if outer, ok := invitationFor(ctx, out); ok {
			outer.accept(form)
			<-ctx.Done()
			return context.Cause(ctx)
		}

		r := &run{lock: make(chan struct{}, 1), inputs: map[definition]running{}}
		r.ctx, r.stop = context.WithCancelCause(scope.SideInput(ctx))
		defer r.stop(nil)
		to := stream.NewEmitter(r.ctx, out)
		send := func(batch []stream.Event[B]) {
			r.synced = r.synced || batch[len(batch)-1].Health.Usable()
			for i := range batch {
				if err := to.Send(batch[i]); err != nil {
					return // the run's context has ended
				}
			}
		}
		r.update(r.ctx, func() { r.root = newStage(r, form, send) })
		<-r.ctx.Done()
		r.followers.Wait()
		// An outer join that has ended passes the same cause down through ctx.
		if err := context.Cause(r.ctx); ctx.Err() != nil || !errors.Is(err, errInputsEnded) {
			return err
		}
		return nil
	}
}

// update takes the lock, makes a change and settles the run, unless ctx ends first.
func (r *run) update(ctx context.Context, change func()) {
	if err := pipe.Send(ctx, r.lock, struct{}{}); err != nil {
		return
	}
	returned := false
	defer func() {
		if !returned {
			r.stop(errNoReturn) // a panic goes on to end the process, but runtime.Goexit does not
		}
		<-r.lock
	}()
	if ctx.Err() == nil {
		change()
		r.settle()
	}
	returned = true
}

func (r *run) settle() {
	r.unsettled = true
	for r.unsettled {
		r.unsettled = false
		r.round++
		r.root.settle()
		for _, t := range r.unread {
			t.owner.release()
		}
		r.unread = emptied(r.unread)
	}
	if r.active == 0 {
		r.stop(errInputsEnded)
	}
}

func (r *run) releaseLater(t *topic) {
	if t.owner != nil && t.unread() {
		r.unread = append(r.unread, t)
	}
}
