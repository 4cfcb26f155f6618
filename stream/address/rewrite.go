package address

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A rewriter returns the changes that take the place of those in one batch.
type rewriter[A, B any] func(batch []stream.Event[A]) []stream.Event[B]

// rewrite is the stage around a rewriter, which start makes for each run. Skips and markers pass through.
func rewrite[A, B any](in stream.Pipeline[A], port string, start func(*portCheck) rewriter[A, B]) stream.Pipeline[B] {
	return func(ctx context.Context, out chan<- stream.Event[B]) error {
		if err := checkSpelling(port); err != nil {
			return pipe.AsMistake(err)
		}
		ports := &portCheck{port: port, reported: map[stream.Key]error{}, changed: map[stream.Key]verdict{}}
		to := stream.NewEmitter(ctx, out)
		apply := start(ports)
		synced := false
		return in.Batches(ctx, func(batch []stream.Event[A]) error {
			events := apply(batch)
			events = append(events, skips[B](ports)...)
			// Once the stream works, a port that goes missing is a change in the cluster, which must not end it.
			if !synced && batch[len(batch)-1].Health.Synced {
				if err := ports.misspelt(); err != nil {
					return err
				}
				synced = true
			}
			return sendInPlaceOf(to, batch, events)
		})
	}
}

func sendInPlaceOf[A, B any](to *stream.Emitter[B], batch []stream.Event[A], events []stream.Event[B]) error {
	for i := range batch {
		if ev := &batch[i]; !ev.Type.IsChange() {
			events = append(events, stream.Event[B]{
				Type: ev.Type, Cause: ev.Cause, Key: ev.Key, UID: ev.UID, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health,
			})
		}
	}
	// One change can stand alone if it has the origin, and so the cursor, of the input's event.
	if last := &batch[len(batch)-1]; last.Type.IsChange() && (len(events) != 1 || events[0].Key.Origin != last.Key.Origin) {
		events = append(events, stream.Event[B]{
			Type: stream.Progress, Key: stream.Key{Origin: last.Key.Origin}, Cursor: last.Cursor, Health: last.Health,
		})
	}
	return to.SendBatch(events)
}
