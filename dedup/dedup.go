// Package dedup turns a feed into events, by comparing what the server says with
// what the reader was last told. It holds a stream's one table of states.
package dedup

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// progressRest is the least time between two Progress events. Without it, every
// suppressed change would wake every later stage.
const progressRest = 20 * time.Millisecond

// errNoReason keeps a Failure that has no Err from leaving the health OK.
var errNoReason = errors.New("the server is lost")

// ByState emits an event only when an object's state or UID differs from the one
// last delivered. A list becomes a batch of its differences: deletes, modifications,
// additions, then skipped objects, each in the order of their keys.
//
// States are compared by value: nil equals empty, and a type's own Equal method wins.
// To ignore some changes, add [stream.Distinct].
func ByState[T any](feed source.Feed[T]) stream.Pipeline[T] {
	pipe.NotNil("dedup.ByState", feed == nil)
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		ctx, stop := scope.Source(ctx)
		defer stop()
		d := &deduper[T]{
			to: stream.NewEmitter(ctx, out), same: equal.For[T](), meters: scope.Of(ctx).Meters(),
			table: map[key]*entry[T]{}, skipping: map[key]struct{}{},
		}
		if scope.OutletOf(ctx, out) != nil {
			return pipe.Drain(ctx, feed, d.apply) // the stream hides the Progress events that run would offer
		}
		return pipe.Queue(ctx, feed, func(in *pipe.Hop[source.Item[T]]) error { return d.run(in, out) })
	}
}

type key struct{ namespace, name string }

type entry[T any] struct {
	uid    string
	seen   uint64 // the number of the last list that had this object
	object T
}

type deduper[T any] struct {
	to     *stream.Emitter[T]
	same   func(old, current T) bool
	meters scope.Meters

	table    map[key]*entry[T]
	skipping map[key]struct{} // the keys that are skipped now
	cursor   string
	moved    bool // the cursor is ahead of the last event's
	health   stream.Health

	list  *list[T] // the list that has not taken effect yet, if any
	lists uint64
	reset bool // a list since the last Synced found the server back in time
}

func (d *deduper[T]) run(in *pipe.Hop[source.Item[T]], out chan<- stream.Event[T]) error {
	rest := time.NewTimer(0)
	defer rest.Stop()
	rested := false
	for {
		var offer chan<- stream.Event[T]
		if d.moved && rested {
			offer = out
		}
		select {
		case offer <- d.progress():
			d.moved, rested = false, false
			rest.Reset(progressRest)
		case <-rest.C:
			rested = true
		case item, open := <-in.Next():
			if !open {
				return d.flush()
			}
			if err := d.apply(&item); err != nil {
				return err
			}
			// The items that are already queued can be read without a select.
			for range pipe.Burst {
				queued := in.Poll()
				if queued == nil {
					break
				}
				if err := d.apply(queued); err != nil {
					return err
				}
			}
		}
	}
}

func (d *deduper[T]) progress() stream.Event[T] {
	return stream.Event[T]{Type: stream.Progress, Cursor: d.cursor, Health: d.health}
}

func (d *deduper[T]) flush() error {
	if !d.moved {
		return nil
	}
	return d.emit(d.progress())
}

func (d *deduper[T]) apply(item *source.Item[T]) error {
	if d.list != nil && d.list.complete && item.Op <= source.Progress {
		d.amend(item)
		return nil
	}
	switch item.Op {
	case source.ListBegin:
		d.beginList()
	case source.ListEnd:
		d.endList(item)
	case source.Restored:
		return d.restore()
	case source.Watching:
		return d.watching(item)
	case source.Failure:
		d.health.Err = cmp.Or(item.Err, errNoReason)
		return d.emit(stream.Event[T]{Type: stream.Stale, Err: d.health.Err})
	case source.Put:
		if d.list != nil {
			d.listed(item)
			return nil
		}
		d.advance(item.Cursor)
		return d.put(item)
	case source.Delete:
		if d.list != nil {
			d.unlisted(item)
			return nil
		}
		d.advance(item.Cursor)
		return d.delete(item)
	case source.Progress:
		if d.list == nil {
			d.advance(item.Cursor)
		}
	}
	return nil
}

func (d *deduper[T]) advance(cursor string) {
	if cursor != "" {
		d.cursor, d.moved = cursor, true
	}
}

// emit sends ev with the present cursor, so no Progress is needed for that cursor any more.
func (d *deduper[T]) emit(ev stream.Event[T]) error {
	ev.Cursor, ev.Health, d.moved = d.cursor, d.health, false
	return d.to.Send(ev)
}
