package stream

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
)

// Lingering is an object that may have been deleted already. See [Linger].
type Lingering[T any] struct {
	// Object is the present state, or the state last delivered before the delete.
	Object T `json:"object"`

	// DeletedAt is when the delete reached [Linger]. It is zero while the object lives.
	DeletedAt time.Time `json:"deletedAt,omitzero"`
}

// Live reports whether the object has not been deleted.
func (l Lingering[T]) Live() bool { return l.DeletedAt.IsZero() }

// Linger keeps each deleted object in the view for d, so that late telemetry still finds
// its pod. A delete becomes a Modified event that sets DeletedAt. The Deleted event
// follows d later, with the original cause.
//
// A new object with the same key takes over at once: the lingering one is Deleted, and
// the new one is Added. An object that had only left a filter, and returns, is Modified
// and is live again. The objects of an input that leaves a merge do not linger.
//
// A lingering pod's address may already belong to another pod. Prefer the live one, and
// then the one that was deleted last.
func Linger[T any](in Pipeline[T], d time.Duration) Pipeline[Lingering[T]] {
	pipe.NotNil("stream.Linger", in == nil)
	if d < 0 {
		return failing[Lingering[T]](pipe.Mistake(fmt.Sprintf("stream: Linger needs a duration of zero or more, not %v", d)))
	}
	return func(ctx context.Context, out chan<- Event[Lingering[T]]) error {
		l := &lingerer[T]{duration: d, byKey: map[Key]*list.Element{}, cursors: map[string]string{}}
		return pipe.Queue(ctx, in, func(events *pipe.Inbox[Event[T]]) error {
			return l.run(ctx, events, NewEmitter(ctx, out))
		})
	}
}

// A lingerer is one run of Linger.
type lingerer[T any] struct {
	duration time.Duration
	deletes  list.List // of *heldDelete[T], in the order in which they expire
	byKey    map[Key]*list.Element
	cursors  map[string]string // by origin
}

// A heldDelete is a Deleted event that is put off. Its states have DeletedAt set once
// the reader has been told that the object lingers.
type heldDelete[T any] struct {
	event   Event[Lingering[T]]
	expires time.Time
}

func (l *lingerer[T]) run(ctx context.Context, in *pipe.Inbox[Event[T]], to *Emitter[Lingering[T]]) error {
	var (
		batch   []Event[T]
		timer   = time.NewTimer(0)
		expired <-chan time.Time // nil while the timer is not set
	)
	defer timer.Stop()
	for {
		if first := l.deletes.Front(); first != nil && expired == nil {
			timer.Reset(time.Until(first.Value.(*heldDelete[T]).expires))
			expired = timer.C
		}
		var err error
		select {
		case <-expired:
			expired = nil
			err = to.sendAll(l.expire())
		case ev, open := <-in.Next():
			if !open {
				return nil
			}
			batch = append(batch, ev)
			if !ev.Continues {
				err = to.SendBatch(l.apply(batch))
				batch = nil
			}
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// expire returns the deletes that are due. Each stands outside any batch.
func (l *lingerer[T]) expire() (events []Event[Lingering[T]]) {
	now := time.Now()
	for {
		first := l.deletes.Front()
		if first == nil || first.Value.(*heldDelete[T]).expires.After(now) {
			return events
		}
		events = append(events, l.release(first))
	}
}

// release takes an object off the list, and returns its Deleted event.
func (l *lingerer[T]) release(held *list.Element) Event[Lingering[T]] {
	ev := l.deletes.Remove(held).(*heldDelete[T]).event
	delete(l.byKey, ev.Key)
	ev.Cursor = l.cursors[ev.Key.Origin]
	return ev
}

// apply returns what the reader gets for one batch of the input.
func (l *lingerer[T]) apply(batch []Event[T]) (events []Event[Lingering[T]]) {
	now := time.Now()
	for i := range batch {
		origin := batch[i].Key.Origin
		l.cursors[origin] = cmp.Or(batch[i].Cursor, l.cursors[origin])
	}
	for i := range batch {
		ev := asLingering(&batch[i])
		switch held := l.byKey[ev.Key]; {
		case ev.Type == Deleted && ev.Cause != Detached && l.duration > 0:
			l.byKey[ev.Key] = l.deletes.PushBack(&heldDelete[T]{ev, now.Add(l.duration)})
			continue
		case ev.Type.IsMarker():
			if ev.Cause == Detached {
				events = append(events, l.detach(ev.Key.Origin)...)
			}
		case held == nil || ev.Type == Unskipped:
		case !held.Value.(*heldDelete[T]).isAbout(&ev):
			events = append(events, l.release(held))
		case ev.Type == Added:
			deleted := l.release(held)
			ev.Type, ev.Old = Modified, deleted.Object
		}
		events = append(events, ev)
	}
	return append(events, l.announce(now)...)
}

// isAbout reports whether ev concerns the very object that the reader knows as lingering.
func (h *heldDelete[T]) isAbout(ev *Event[Lingering[T]]) bool {
	// Without UIDs, only the cause of the delete shows whether the object can come back.
	return !h.event.Object.Live() && h.event.UID == ev.UID && (ev.UID != "" || h.event.Cause == Filtered)
}

// announce returns a Modified event for each delete that the present batch has left on the list.
func (l *lingerer[T]) announce(now time.Time) (events []Event[Lingering[T]]) {
	for held := l.deletes.Back(); held != nil; held = held.Prev() {
		deleted := &held.Value.(*heldDelete[T]).event
		live := deleted.Object
		if !live.Live() {
			break
		}
		deleted.Object.DeletedAt, deleted.Final.DeletedAt = now, now
		events = append(events, Event[Lingering[T]]{
			Type: Modified, Key: deleted.Key, UID: deleted.UID, Cursor: deleted.Cursor, Old: live, Object: deleted.Object,
		})
	}
	return events
}

// detach withdraws the lingering objects of an origin that has left its merge.
func (l *lingerer[T]) detach(origin string) (events []Event[Lingering[T]]) {
	for key, held := range l.byKey {
		if key.Origin == origin {
			events = append(events, l.release(held))
		}
	}
	delete(l.cursors, origin)
	return events
}

func asLingering[T any](ev *Event[T]) Event[Lingering[T]] {
	return Event[Lingering[T]]{
		Type: ev.Type, Cause: ev.Cause, Key: ev.Key, UID: ev.UID, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health,
		Object: Lingering[T]{Object: ev.Object}, Old: Lingering[T]{Object: ev.Old}, Final: Lingering[T]{Object: ev.Final},
	}
}
