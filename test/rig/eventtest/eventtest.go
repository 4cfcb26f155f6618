// Package eventtest reads a stream in a test, and checks every event against the contract.
package eventtest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

// patience outlasts the longest delay between retries. In a synctest bubble it costs nothing.
const patience = 2 * time.Minute

// Of is the usual pipeline over b, without the root package and all that it imports.
func Of[T any](b source.Backend[T]) stream.Pipeline[T] {
	return dedup.ByState(backoff.Reconnect(source.ListWatch(b, source.Options{}), backoff.Options{}))
}

// Script is a pipeline that sends what the test sends to events, and ends when that is closed.
func Script[T any](events <-chan stream.Event[T]) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		for {
			select {
			case ev, open := <-events:
				if !open {
					return nil
				}
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// Line is ev.String(), with "+" after it if the batch continues.
func Line[T any](ev stream.Event[T]) string {
	if ev.Continues {
		return ev.String() + " +"
	}
	return ev.String()
}

// A Reader is a stream that is closed when its test ends.
type Reader[T any] struct {
	*stream.Stream[T]

	// View is the fold of the events read so far, by Key.String().
	View map[string]T

	tb      testing.TB
	checker sourcetest.Checker[T]
}

// Start starts p.
func Start[T any](tb testing.TB, p stream.Pipeline[T], options ...stream.Options) *Reader[T] {
	r := &Reader[T]{Stream: p.Start(context.Background(), options...), View: map[string]T{}, tb: tb}
	tb.Cleanup(r.Close)
	return r
}

// Next reads one event.
func (r *Reader[T]) Next() stream.Event[T] {
	r.tb.Helper()
	select {
	case ev, open := <-r.Events():
		if !open {
			r.tb.Fatalf("the stream has ended, with the error %v", r.Err())
		}
		if err := r.checker.Next(ev); err != nil {
			r.tb.Fatal(err)
		}
		if ev.Type == stream.Deleted {
			delete(r.View, ev.Key.String())
		} else if ev.Type.IsChange() {
			r.View[ev.Key.String()] = ev.Object
		}
		return ev
	case <-time.After(patience):
		r.tb.Fatalf("no event came; the stats are %+v", r.Stats())
		return stream.Event[T]{}
	}
}

// Expect reads one event for each [Line] that is wanted, and returns them.
func (r *Reader[T]) Expect(want ...string) []stream.Event[T] {
	r.tb.Helper()
	var (
		events []stream.Event[T]
		got    []string
	)
	for range want {
		ev := r.Next()
		events, got = append(events, ev), append(got, Line(ev))
		if !slices.Equal(got, want[:len(got)]) {
			r.tb.Fatalf("\n got %q (error %v)\nwant %q", got, ev.Err, want)
		}
	}
	return events
}

// Until reads events up to the first that ends a batch, or is outside any, and that done accepts.
func (r *Reader[T]) Until(done func(stream.Event[T]) bool) []stream.Event[T] {
	r.tb.Helper()
	var events []stream.Event[T]
	for {
		ev := r.Next()
		events = append(events, ev)
		if !ev.Continues && done(ev) {
			return events
		}
	}
}

// UntilOK reads events until the whole stream is healthy.
func (r *Reader[T]) UntilOK() []stream.Event[T] {
	r.tb.Helper()
	return r.Until(func(ev stream.Event[T]) bool { return ev.Health.OK() })
}

// Quiet fails if an event comes within minutes. It is for a synctest bubble.
func (r *Reader[T]) Quiet() {
	r.tb.Helper()
	select {
	case ev, open := <-r.Events():
		if !open {
			r.tb.Fatalf("the stream has ended, with the error %v", r.Err())
		}
		r.tb.Fatalf("got %q, want no event", Line(ev))
	case <-time.After(patience):
	}
}

// End reads the stream to its end, and returns the reason.
func (r *Reader[T]) End() error {
	r.tb.Helper()
	for timeout := time.After(patience); ; {
		select {
		case _, open := <-r.Events():
			if !open {
				return r.Err()
			}
		case <-timeout:
			r.tb.Fatal("the stream did not end")
		}
	}
}
