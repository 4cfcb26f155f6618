package address

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A rewriter returns the changes that take the place of those in one batch.
type rewriter[A, B any] func(batch []stream.Event[A]) changes[B]

// changes are in the order of a batch. Each event is made only when it is due, since a first list may have millions.
type changes[T any] struct {
	count int
	event func(index int) stream.Event[T]
}

func sorted[T any](events []stream.Event[T]) changes[T] {
	stream.SortBatch(events)
	return changes[T]{len(events), func(index int) stream.Event[T] { return events[index] }}
}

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
			made := apply(batch)
			skipped := skips[B](ports)
			// Once the stream works, a port that goes missing is a change in the cluster, which must not end it.
			if !synced && batch[len(batch)-1].Health.Synced {
				if err := ports.misspelt(); err != nil {
					return err
				}
				synced = true
			}
			return sendInPlaceOf(to, batch, made, skipped)
		})
	}
}

// sendInPlaceOf sends the changes, and then the rest, to which it adds the skips and markers of the batch.
func sendInPlaceOf[A, B any](to *stream.Emitter[B], batch []stream.Event[A], made changes[B], rest []stream.Event[B]) error {
	for i := range batch {
		if ev := &batch[i]; !ev.Type.IsChange() {
			rest = append(rest, stream.Event[B]{
				Type: ev.Type, Cause: ev.Cause, Key: ev.Key, UID: ev.UID, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health,
			})
		}
	}
	last := &batch[len(batch)-1]
	// One event can stand alone if it has the origin, and so the cursor, of the input's event.
	standsAlone := func(ev *stream.Event[B]) bool { return made.count+len(rest) == 1 && ev.Key.Origin == last.Key.Origin }
	for i := range made.count {
		ev := made.event(i)
		ev.Continues = !standsAlone(&ev)
		if err := to.Send(ev); err != nil || !ev.Continues {
			return err
		}
	}
	if last.Type.IsChange() && (len(rest) == 0 || !standsAlone(&rest[0])) {
		rest = append(rest, stream.Event[B]{
			Type: stream.Progress, Key: stream.Key{Origin: last.Key.Origin}, Cursor: last.Cursor, Health: last.Health,
		})
	}
	return to.SendBatch(rest)
}
