package stream

import (
	"context"
	"errors"
	"iter"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// Options adjust what a [Stream] shows.
type Options struct {
	// Progress shows every move of the cursor. By default a Progress event is
	// shown only if it closes a batch, changes the health or ends an origin.
	Progress bool
}

// A Stream is a running [Pipeline]. Its methods are safe for concurrent use.
type Stream[T any] struct {
	events  chan Event[T]
	cancel  context.CancelCauseFunc
	ended   chan struct{}
	err     error // set before ended is closed
	monitor Monitor
}

var errClosed = errors.New("stream closed")

// Start runs p until ctx ends or the stream is closed. The options may be left out.
//
// The stream is independent of any other. If it is started inside a stage or a backend, it shares
// no counters, audits or checkpoints with the stream around it.
func (p Pipeline[T]) Start(ctx context.Context, options ...Options) *Stream[T] {
	pipe.NotNil("Pipeline.Start", p == nil)
	opts, err := option.One(options)
	if err != nil {
		p = failing[T](err)
	}
	ctx, cancel := context.WithCancelCause(scope.Cut(ctx))
	s := &Stream[T]{events: make(chan Event[T]), cancel: cancel, ended: make(chan struct{})}
	s.monitor.begin()
	go func() {
		defer cancel(nil)
		err := s.run(scope.Metered(ctx, &s.monitor.meter), p, opts)
		if !errors.Is(context.Cause(ctx), errClosed) {
			s.err = err
		}
		s.monitor.end(s.err)
		close(s.ended)
		close(s.events)
	}()
	return s
}

func (s *Stream[T]) run(ctx context.Context, p Pipeline[T], opts Options) error {
	if opts.Progress {
		return pipe.Connect(ctx, p, func(in <-chan Event[T]) error { return s.deliverWithProgress(ctx, in) })
	}
	return s.deliver(ctx, p)
}

// Events returns the stream's channel. It is closed when the stream ends; [Stream.Err] then says why.
//
// Here a stream lists two pods, sees one change, loses the server, and finds on
// its return that one pod has gone and the other has been recreated:
//
//	Added     a  Continues  cursor 10
//	Added     b  Continues  cursor 10
//	Synced       Listed     cursor 10
//	Modified  a             cursor 12
//	Stale        connection refused
//	Deleted   a  Continues  cursor 31  Missed
//	Deleted   b  Continues  cursor 31  Replaced
//	Added     b  Continues  cursor 31
//	Synced       Listed     cursor 31
//
// The contract:
//
//   - Each key has a valid history: Added, any number of Modified, Deleted, and perhaps again.
//   - Once the stream has synced, whenever Continues is false the view is the
//     server's state at the event's cursor, as your stages have converted and filtered it.
//   - A list is a batch of only the differences, deletes first, closed by Synced.
//   - A name with a new UID is Deleted, then Added.
//   - Modified means that the state differs by value from Old, the one last delivered.
//   - Deleted carries the state last delivered.
//   - From Skipped until Unskipped, an object exists but its state is unknown.
//   - Every event carries the Health of the whole stream.
//   - Losing the server, or a view that has grown too old, yields Stale, and again if the reason
//     changes. Recovery yields Synced. A quiet server yields neither.
//   - Changes may come while the stream is stale. Apply them whatever the health.
//   - Before the first Synced, an error that retrying will not fix ends the stream.
//     After it, every failure of the server is Stale and is retried, and only
//     a mistake in the program ends the stream.
//   - A slow reader slows the stream and loses nothing. See [Coalesce] for the alternative.
//   - Cancelling or closing stops everything, with no need to drain the channel.
//   - Values are shared: do not change them.
func (s *Stream[T]) Events() <-chan Event[T] { return s.events }

// All is [Stream.Events] as an iterator. If the stream ends with an error, that is
// the last pair. Leaving the loop closes the stream.
func (s *Stream[T]) All() iter.Seq2[Event[T], error] {
	return func(yield func(Event[T], error) bool) {
		defer s.Close()
		for ev := range s.events {
			if !yield(ev, nil) {
				return
			}
		}
		if s.err != nil {
			yield(Event[T]{}, s.err)
		}
	}
}

// Err says why the stream ended: its failure, or the cause of its context. It is nil
// while the stream runs. It stays nil if Close was called or the input came to its end.
func (s *Stream[T]) Err() error {
	select {
	case <-s.ended:
		return s.err
	default:
		return nil
	}
}

// Close ends the stream. It waits until its goroutines are gone, and the connections that no other stream uses.
// Do not call it from a function that the pipeline calls, since it would wait for that function.
func (s *Stream[T]) Close() {
	s.cancel(errClosed)
	<-s.ended
}

// Stats returns the stream's health and counters.
func (s *Stream[T]) Stats() Stats { return s.monitor.Stats() }
