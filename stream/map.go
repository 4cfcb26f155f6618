package stream

import (
	"context"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/internal/pipe"
)

// Map replaces every state by what convert makes of it, and drops a Modified whose
// old and new results are equal. It keeps no states, so convert must
// always give the same result for the same state.
//
// Convert never gets a state that an earlier filter has rejected. So the Final of
// a delete with the cause Filtered is the converted Object.
func Map[A, B any](in Pipeline[A], convert func(A) B) Pipeline[B] {
	pipe.NotNil("stream.Map", in == nil || convert == nil)
	return func(ctx context.Context, out chan<- Event[B]) error {
		to := NewEmitter(ctx, out)
		same := equal.For[B]()
		return pipe.Drain(ctx, in, func(from *Event[A]) error {
			ev := Event[B]{
				Type: from.Type, Cause: from.Cause, Continues: from.Continues,
				Key: from.Key, UID: from.UID, Cursor: from.Cursor, Err: from.Err, Health: from.Health,
			}
			if ev.Type.IsChange() {
				ev.Object = convert(from.Object)
			}
			switch ev.Type {
			case Modified:
				ev.Old = convert(from.Old)
				if same(ev.Old, ev.Object) {
					return to.drop(&ev)
				}
			case Deleted:
				ev.Final = ev.Object
				if ev.Cause != Filtered {
					ev.Final = convert(from.Final)
				}
			}
			return to.send(&ev)
		})
	}
}
