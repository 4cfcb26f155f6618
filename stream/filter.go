package stream

import (
	"context"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// Filter narrows the view to the objects that keep accepts. An object that starts
// to pass is Added, and one that stops is Deleted with the cause Filtered.
//
// Filter holds no table: it judges each event's old and new state. So keep must
// always give the same answer for the same state.
func Filter[T any](in Pipeline[T], keep func(T) bool) Pipeline[T] {
	if keep == nil {
		return lacking[T]("Filter's function")
	}
	return func(ctx context.Context, out chan<- Event[T]) error {
		to := newOutput(ctx, out)
		// Among a batch's modifications some turn into deletes, which have to come
		// first: a pod's address may pass to another pod within one relist.
		var held []Event[T]
		release := func() error {
			slices.SortStableFunc(held, func(a, b Event[T]) int { return int(b.Type) - int(a.Type) })
			events := held
			held = nil
			return sendAll(ctx, out, events)
		}
		return pipe.Each(ctx, pipe.Buffer, in, func(ev Event[T]) error {
			batched := ev.Type == Modified && ev.Continues
			if len(held) > 0 && (!batched || ev.Key.Compare(held[len(held)-1].Key) <= 0) {
				if err := release(); err != nil {
					return err
				}
			}
			switch {
			case !judge(&ev, keep):
				return to.suppress(ev.Key.Origin, ev.Cursor, ev.Continues)
			case batched && ev.Type != Deleted:
				held = append(held, ev)
				return nil
			default:
				return to.send(ev)
			}
		})
	}
}

// judge rewrites ev for the filtered view, and reports whether it concerns that view at all.
func judge[T any](ev *Event[T], keep func(T) bool) bool {
	switch ev.Type {
	case Added, Deleted:
		return keep(ev.Object)
	case Modified:
		var none T
		was, is := keep(ev.Old), keep(ev.Object)
		switch {
		case was && !is:
			ev.Type, ev.Cause, ev.Object, ev.Final, ev.Old = Deleted, Filtered, ev.Old, ev.Object, none
		case !was && is:
			ev.Type, ev.Old = Added, none
		}
		return was || is
	default:
		return true
	}
}

// output is the sending side of a stage that drops some changes.
type output[T any] struct {
	ctx    context.Context
	out    chan<- Event[T]
	meters scope.Meters
	health Health
}

func newOutput[T any](ctx context.Context, out chan<- Event[T]) *output[T] {
	return &output[T]{ctx: ctx, out: out, meters: scope.MetersOf(ctx)}
}

func (o *output[T]) send(ev Event[T]) error {
	if ev.Type.IsMarker() {
		o.health = ev.Health
	}
	return Send(o.ctx, o.out, ev)
}

// suppress stands in for a dropped change, so that the cursor still moves.
// Inside a batch the closing marker does that.
func (o *output[T]) suppress(origin, cursor string, continues bool) error {
	o.meters.Add(scope.Suppressed, 1)
	if continues {
		return nil
	}
	return o.send(Event[T]{Type: Progress, Key: Key{Origin: origin}, Cursor: cursor, Health: o.health})
}
