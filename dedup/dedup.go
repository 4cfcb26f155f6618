// Package dedup turns a feed into events, by comparing what the server says with
// what the reader was last told. It holds a stream's one copy of the states.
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

// progressPause is the least time between two Progress events. Without it, every
// suppressed change would wake every later stage.
const progressPause = 20 * time.Millisecond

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
			objects: map[key]*entry[T]{}, skipped: map[key]struct{}{},
		}
		return pipe.Queue(ctx, feed, d.run)
	}
}

type key struct{ namespace, name string }

type entry[T any] struct {
	uid      string
	lastList uint64 // the number of the last list that had this object
	object   T
}

// A deduper is one run of ByState. It has one goroutine, and its feed is in one of three phases:
//
//  1. Watching: each Put or Delete is compared with the known object, and a difference is emitted at once.
//  2. Listing, from ListBegin to ListEnd: the items that differ are collected in a pendingList.
//  3. Listed, until Watching: the watch is not open yet, and any changes amend the pendingList.
//
// Watching emits the list as one batch. So a list that breaks off, or whose watch never opens, emits nothing.
type deduper[T any] struct {
	to     *stream.Emitter[T]
	same   func(old, current T) bool
	meters scope.Meters

	// What the reader has.
	objects map[key]*entry[T]
	skipped map[key]struct{}
	health  stream.Health

	cursor string
	moved  bool // the cursor is ahead of the last event's

	list  *pendingList[T] // nil in phase 1
	lists uint64          // how many have begun
	reset bool            // a list since the last Synced found the server back in time
}

func (d *deduper[T]) run(in *pipe.Inbox[source.Item[T]]) error {
	var pause <-chan time.Time // nil while a Progress may be sent
	for {
		select {
		case <-pause:
			pause = nil
		case item, open := <-in.Next():
			if !open {
				return d.sendProgress()
			}
			if err := d.applyBurst(&item, in); err != nil {
				return err
			}
		}
		if d.moved && pause == nil {
			if err := d.sendProgress(); err != nil {
				return err
			}
			pause = time.After(progressPause)
		}
	}
}

// applyBurst applies an item, and those that are queued behind it, which can be read without a select.
func (d *deduper[T]) applyBurst(item *source.Item[T], in *pipe.Inbox[source.Item[T]]) error {
	for count := 1; item != nil; count++ {
		if err := d.apply(item); err != nil {
			return err
		}
		if count == pipe.Burst {
			break
		}
		item = in.Poll()
	}
	return nil
}

// sendProgress tells the reader of a cursor that has moved without a change.
func (d *deduper[T]) sendProgress() error {
	if !d.moved {
		return nil
	}
	return d.emit(stream.Event[T]{Type: stream.Progress})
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
	case source.ListAbandoned:
		d.list = nil
	case source.Restored:
		return d.restore()
	case source.Watching:
		return d.watching(item)
	case source.Failure:
		d.health.Err = cmp.Or(item.Err, errNoReason)
		return d.emit(stream.Event[T]{Type: stream.Stale, Err: d.health.Err})
	case source.Put:
		if d.list != nil {
			d.addToList(item)
			return nil
		}
		d.advance(item.Cursor)
		return d.put(item)
	case source.Delete:
		if d.list != nil {
			d.removeFromList(item)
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
	ev.Cursor, ev.Health = d.cursor, d.health
	d.moved = false
	return d.to.Send(ev)
}
