package checkpoint

import (
	"context"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// Any is a [*Checkpoint] of any type. A source need not have the type of the reader, since a stage may convert its states.
type Any interface{ isNil() bool }

func (c *Checkpoint[T]) isNil() bool { return c == nil }

// A Start is where a source begins: the objects that a checkpoint has saved of it, and their cursor.
// The zero Start has neither, so the source begins with a list.
type Start[T any] struct {
	// Cursor is for backoff.Resume.
	Cursor string

	objects *stream.View[T]
}

// Wrap saves what the stages of one source emit, and starts them from what was saved. The stages must
// read b, and end with dedup. Only the checkpoint's Run can run the result. With a nil checkpoint, they always list.
//
// Most programs set kubestream.Options.Checkpoint instead. The code of kubestream.Pipeline shows how to call Wrap.
func Wrap[T any](saved Any, b source.Backend[T], stages func(Start[T]) stream.Pipeline[T]) stream.Pipeline[T] {
	pipe.NotNil("checkpoint.Wrap", b == nil || stages == nil)
	unsaved := stages(Start[T]{})
	if saved == nil || saved.isNil() {
		return unsaved
	}
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		running, ok := scope.Of(ctx).Checkpoint(saved)
		if !ok {
			return pipe.Mistake("a pipeline with a checkpoint must be run by the checkpoint's Run")
		}
		set, reaches := running.Run.(*sourceSet)
		if !reaches {
			return unsaved(ctx, out)
		}
		s, start, err := attach(set, running.Origin, b)
		switch {
		case err != nil:
			return err
		case s == nil:
			return unsaved(ctx, out)
		}
		defer s.detach()
		return s.follow(ctx, stages(start), start.objects != nil, out)
	}
}

// Before returns a feed that has the saved objects, and then the items of rest, which must resume from the Cursor.
// The objects wait until the server has been reached, so a source that is refused has announced nothing.
func (s Start[T]) Before(rest source.Feed[T]) source.Feed[T] {
	if s.objects == nil {
		return rest
	}
	return func(ctx context.Context, out chan<- source.Item[T]) error {
		to := pipe.To(ctx, out)
		restored := false
		return pipe.Drain(ctx, rest, func(item *source.Item[T]) error {
			if !restored && item.Op != source.Failure {
				restored = true
				if err := s.sendObjects(ctx, to); err != nil {
					return err
				}
			}
			return to.Send(ctx, item)
		})
	}
}

func (s Start[T]) sendObjects(ctx context.Context, to pipe.Sender[source.Item[T]]) error {
	if err := to.Send(ctx, &source.Item[T]{Op: source.ListBegin}); err != nil {
		return err
	}
	for key, state := range s.objects.All() {
		put := source.Item[T]{Op: source.Put, Namespace: key.Namespace, Name: key.Name, UID: s.objects.UID(key), Object: state}
		if err := to.Send(ctx, &put); err != nil {
			return err
		}
	}
	if err := to.Send(ctx, &source.Item[T]{Op: source.ListEnd, Cursor: s.Cursor}); err != nil {
		return err
	}
	return to.Send(ctx, &source.Item[T]{Op: source.Restored})
}

// follow passes dedup's events on, and notes each as pending. If the source is
// restoring, its first batch has the saved objects, which are not noted again.
func (s *savedSource[T]) follow(ctx context.Context, events stream.Pipeline[T], restoring bool, out chan<- stream.Event[T]) error {
	to := stream.NewEmitter(ctx, out)
	var changes []change[T]
	return pipe.Drain(ctx, events, func(ev *stream.Event[T]) error {
		switch {
		case restoring && ev.Type == stream.Progress:
			restoring = false
			s.markRestored()
		case !restoring && !ev.Type.IsMarker():
			changes = append(changes, change[T]{ev.Type, ev.Key.Namespace, ev.Key.Name, ev.UID, ev.Object})
		}
		if !ev.Continues && !restoring {
			s.addPending(step[T]{ev.Cursor, changes})
			changes = nil
		}
		return to.Send(*ev)
	})
}
