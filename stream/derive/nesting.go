package derive

import (
	"context"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// A nesting tells a pipeline which joins it is an input of. A pipeline is only a function, so an
// outer join cannot see that an input is a join too. The inner join finds that out from its context instead.
type nesting struct {
	// inputs are those that the pipeline runs inside, the outermost first. Without them, a join
	// that reads itself through some other stage would start new runs until the memory is gone.
	inputs []inputID

	// offer is the invitation of the nearest join, or nil.
	offer any
}

type nestingKey struct{}

// An inputID names an input, or one key of an on-demand input.
type inputID struct {
	input definition
	key   stream.Key
}

// An invitation lets a join run as a stage of the join that reads it. It holds only for a
// join that is asked to send to this very channel, since no other stage then stands in between.
type invitation[T any] struct {
	out    chan<- stream.Event[T]
	accept func(form func(*stage[T]))
}

func nestingOf(ctx context.Context) nesting {
	n, _ := ctx.Value(nestingKey{}).(nesting)
	return n
}

// enterInput returns the context for the pipeline of an input, and reports whether ctx is inside that input already.
func enterInput(ctx context.Context, id inputID) (_ context.Context, isCycle bool) {
	outer := nestingOf(ctx).inputs
	return context.WithValue(ctx, nestingKey{}, nesting{inputs: append(slices.Clip(outer), id)}), slices.Contains(outer, id)
}

// inviting returns p, with the invitation to fill state directly if p is a join.
func inviting[T any](f *follower, p stream.Pipeline[T], state *inputState[T]) stream.Pipeline[T] {
	accept := func(form func(*stage[T])) {
		f.run.update(f.ctx, func() {
			if state.join == nil {
				state.join = newStage(f.run, form, state.apply)
				f.finish()
			}
		})
	}
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		n := nestingOf(ctx)
		n.offer = invitation[T]{out, accept}
		return p(context.WithValue(ctx, nestingKey{}, n), out)
	}
}

// invitationFor returns the invitation that holds for a join that sends to out, if there is one.
func invitationFor[T any](ctx context.Context, out chan<- stream.Event[T]) (invitation[T], bool) {
	offer, ok := nestingOf(ctx).offer.(invitation[T])
	return offer, ok && offer.out == out
}
