package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// Map replaces every state by what convert makes of it, and drops a Modified whose
// old and new results are equal. Like [Filter] it keeps no table, so convert must
// always give the same result for the same state.
//
// The Final of a delete was never in the view, so it may be a state that an earlier filter
// rejects. If convert panics on it, the event's Final is the converted Object instead.
//
// A checkpoint after Map cannot resume, and lists at each start. Use source.Project to avoid that.
func Map[A, B any](in Pipeline[A], convert func(A) B) Pipeline[B] {
	if convert == nil {
		return lacking[B]("Map's function")
	}
	return func(ctx context.Context, out chan<- Event[B]) error {
		to := newOutput(ctx, out)
		same := equal.For[B]()
		return pipe.Each(scope.Converted(ctx), pipe.Buffer, in, func(from Event[A]) error {
			ev := Event[B]{
				Type: from.Type, Cause: from.Cause, Continues: from.Continues,
				Key: from.Key, UID: from.UID, Cursor: from.Cursor, Err: from.Err, Health: from.Health,
			}
			if ev.Type.IsChange() {
				ev.Object = convert(from.Object)
			}
			switch ev.Type {
			case Modified:
				if ev.Old = convert(from.Old); same(ev.Old, ev.Object) {
					return to.suppress(&ev)
				}
			case Deleted:
				if pipe.Try(func() { ev.Final = convert(from.Final) }) {
					ev.Final = ev.Object
				}
			}
			return to.send(&ev)
		})
	}
}
