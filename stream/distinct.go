package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// Distinct drops a Modified whose state is the same as the one last delivered, as judged by same.
// The Old of a later Modified, and the Object of a Deleted, are the state that the reader really got.
//
// Put it after the stages that need to see every change. After a [Filter], for example, an object
// still enters and leaves the view, even through a change that same ignores.
func Distinct[T any](in Pipeline[T], same func(old, current T) bool) Pipeline[T] {
	pipe.NotNil("stream.Distinct", in == nil || same == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		if scope.Of(ctx).IsAudited() {
			return pipe.Mistake("an audit cannot follow Distinct, whose view keeps old states on purpose: put the audit first")
		}
		to := NewEmitter(ctx, out)
		// The reader's state of each object whose latest change was dropped. For other objects, the event has that state.
		delivered := map[Key]T{}
		return pipe.Drain(ctx, in, func(ev *Event[T]) error {
			if ev.Type != Modified && ev.Type != Deleted {
				return to.send(ev)
			}
			switch last, behind := delivered[ev.Key]; {
			case behind && ev.Type == Deleted:
				ev.Object = last
			case behind:
				ev.Old = last
			}
			if ev.Type == Modified && same(ev.Old, ev.Object) {
				delivered[ev.Key] = ev.Old
				return to.drop(ev)
			}
			delete(delivered, ev.Key)
			return to.send(ev)
		})
	}
}
