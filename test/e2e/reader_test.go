package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

// patience bounds every wait for an event. It is generous for a loaded machine, and free in simulated time.
const patience = 3 * time.Minute

// A reader takes events from a stream, folds them into a view, and fails the test
// if they break the contract.
type reader[T any] struct {
	*stream.Stream[T]
	t      *testing.T
	view   map[stream.Key]T
	last   stream.Type
	stales []error

	contract sourcetest.Checker[T]
}

func read[T any](t *testing.T, s *stream.Stream[T]) *reader[T] {
	t.Cleanup(s.Close)
	return &reader[T]{Stream: s, t: t, view: map[stream.Key]T{}}
}

// take returns the next event, if it comes in time. One outage may have several
// reasons in turn, so of Stale events in a row it returns the first.
func (r *reader[T]) take(timeout <-chan time.Time) (stream.Event[T], bool) {
	r.t.Helper()
	for {
		select {
		case <-timeout:
			return stream.Event[T]{}, false
		case ev, open := <-r.Events():
			if !open {
				r.t.Fatalf("the stream ended: %v", r.Err())
			}
			repeated := ev.Type == stream.Stale && r.last == stream.Stale
			if r.fold(ev); !repeated {
				return ev, true
			}
		}
	}
}

func (r *reader[T]) fold(ev stream.Event[T]) {
	r.t.Helper()
	if err := r.contract.Next(ev); err != nil {
		r.t.Error(err)
	}
	switch r.last = ev.Type; ev.Type {
	case stream.Added, stream.Modified:
		r.view[ev.Key] = ev.Object
	case stream.Deleted:
		delete(r.view, ev.Key)
	case stream.Stale:
		r.stales = append(r.stales, ev.Err)
	}
}

// expect waits for exactly these events, as in "added a, synced (listed)".
func (r *reader[T]) expect(want string) []stream.Event[T] {
	r.t.Helper()
	var events []stream.Event[T]
	timeout := time.After(patience)
	for range strings.SplitSeq(want, ", ") {
		ev, ok := r.take(timeout)
		if ok {
			events = append(events, ev)
		}
		if got := spell(events); !ok || !strings.HasPrefix(want, got) {
			r.t.Fatalf("events: %s\n  want: %s\n stale: %v", got, want, r.stales)
		}
	}
	equal(r.t, "events", spell(events), want)
	return events
}

// expectWithin is expect with a limit, for simulated time.
func (r *reader[T]) expectWithin(limit time.Duration, want string) []stream.Event[T] {
	r.t.Helper()
	start := time.Now()
	events := r.expect(want)
	if took := time.Since(start); took > limit {
		r.t.Errorf("%q took %v, want at most %v", want, took, limit)
	}
	return events
}

// during returns all events of a span of simulated time.
func (r *reader[T]) during(span time.Duration) (events []stream.Event[T]) {
	r.t.Helper()
	for timeout := time.After(span); ; {
		ev, ok := r.take(timeout)
		if !ok {
			return events
		}
		events = append(events, ev)
	}
}

func (r *reader[T]) quietFor(span time.Duration) {
	r.t.Helper()
	if events := r.during(span); len(events) > 0 {
		r.t.Fatalf("events: %s, want none (stale: %v)", spell(events), r.stales)
	}
}

// failure waits for the stream to end with an error and no event.
func (r *reader[T]) failure(mentions ...string) error {
	r.t.Helper()
	select {
	case ev, open := <-r.Events():
		if open {
			r.t.Fatalf("got %q (%v), want the end of the stream", ev, ev.Err)
		}
	case <-time.After(patience):
		r.t.Fatal("the stream did not end")
	}
	errorMentions(r.t, r.Err(), mentions...)
	return r.Err()
}

// spell leaves out namespaces, which on the real server are random.
func spell[T any](events []stream.Event[T]) string {
	words := make([]string, len(events))
	for i, ev := range events {
		ev.Key.Namespace = ""
		words[i] = ev.String()
	}
	return strings.Join(words, ", ")
}

func changes[T any](events []stream.Event[T]) (only []stream.Event[T]) {
	for _, ev := range events {
		if ev.Type.IsChange() {
			only = append(only, ev)
		}
	}
	return only
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func errorMentions(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error %q lacks %q", err, word)
		}
	}
}
