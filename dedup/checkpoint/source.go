package checkpoint

import (
	"context"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// Any is a [*Checkpoint] of any type. A source need not have the type of the reader, since a stage may convert its states.
type Any interface{ isNil() bool }

func (c *Checkpoint[T]) isNil() bool { return c == nil }

// Pipeline lists and watches b, reconnects, and emits what has changed. It starts from the table that saved
// has of this very source, if there is one, and only the Run of saved can run it. With a nil checkpoint it always lists.
//
// Most programs set kubestream.Options.Checkpoint instead.
func Pipeline[T any](saved Any, b source.Backend[T], watching source.Options, retrying backoff.Options) stream.Pipeline[T] {
	pipe.NotNil("checkpoint.Pipeline", b == nil)
	attempts := source.ListWatch(b, watching)
	listed := dedup.ByState(backoff.Reconnect(attempts, retrying))
	if saved == nil || saved.isNil() {
		return listed
	}
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		running, ok := scope.Of(ctx).Checkpoint(saved)
		if !ok {
			return pipe.Mistake("a pipeline with a checkpoint must be run by the checkpoint's Run")
		}
		all, reaches := running.Run.(*tables)
		if !reaches {
			return listed(ctx, out)
		}
		t, restored, err := attach(all, running.Origin, b)
		switch {
		case err != nil:
			return err
		case t == nil:
			return listed(ctx, out)
		}
		defer t.detach()
		events := listed
		if restored != nil {
			events = dedup.ByState(playFirst(t, restored, backoff.Resume(attempts, restored.Cursor(""), retrying)))
		}
		return follow(ctx, t, events, restored != nil, out)
	}
}

// playFirst puts the saved rows in front of a feed that resumes from their cursor.
// They wait until the server has been reached, so a source that is refused has announced nothing.
func playFirst[T any](t *table[T], rows *stream.View[T], feed source.Feed[T]) source.Feed[T] {
	return func(ctx context.Context, out chan<- source.Item[T]) error {
		to := pipe.To(ctx, out)
		send := func(item source.Item[T]) error { return to.Send(ctx, &item) }
		return pipe.Drain(ctx, feed, func(item *source.Item[T]) error {
			if rows != nil && item.Op != source.Failure {
				t.markPlayed()
				if err := play(rows, send); err != nil {
					return err
				}
				rows = nil
			}
			return to.Send(ctx, item)
		})
	}
}

func play[T any](rows *stream.View[T], send func(source.Item[T]) error) error {
	if err := send(source.Item[T]{Op: source.ListBegin}); err != nil {
		return err
	}
	for key, state := range rows.All() {
		if err := send(source.Item[T]{Op: source.Put, Namespace: key.Namespace, Name: key.Name, UID: rows.UID(key), Object: state}); err != nil {
			return err
		}
	}
	if err := send(source.Item[T]{Op: source.ListEnd, Cursor: rows.Cursor("")}); err != nil {
		return err
	}
	return send(source.Item[T]{Op: source.Restored})
}

// follow passes dedup's events on, and notes each in the table. If the run was
// restored, its first batch is the table itself, and is not noted again.
func follow[T any](ctx context.Context, t *table[T], events stream.Pipeline[T], restored bool, out chan<- stream.Event[T]) error {
	to := stream.NewEmitter(ctx, out)
	var changes []change[T]
	return pipe.Drain(ctx, events, func(ev *stream.Event[T]) error {
		switch {
		case restored:
			restored = ev.Type != stream.Progress
		case !ev.Type.IsMarker():
			changes = append(changes, change[T]{ev.Type, ev.Key.Namespace, ev.Key.Name, ev.UID, ev.Object})
		}
		if !ev.Continues && !restored {
			t.note(step[T]{ev.Cursor, changes})
			changes = nil
		}
		return to.Send(*ev)
	})
}
