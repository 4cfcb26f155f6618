package source_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

// eventsFor returns the events of a span of simulated time.
func eventsFor[T any](s *stream.Stream[T], span time.Duration) string {
	var events []string
	for timeout := time.After(span); ; {
		select {
		case ev, open := <-s.Events():
			if !open {
				return fmt.Sprint(events, " and the end: ", s.Err())
			}
			events = append(events, ev.String())
		case <-timeout:
			return strings.Join(events, ", ")
		}
	}
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	var store memory.Collection[int]
	for mention, src := range map[string]source.Source[int]{
		"stall timeout": source.ListWatch(store.Backend(nil), source.Options{StallTimeout: time.Second}),
		"page size":     source.ListWatch(store.Backend(nil), source.Options{PageSize: -1}),
	} {
		if err := backoff.Reconnect(src, backoff.Options{})(t.Context(), nil); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want an error with %q", err, mention)
		}
	}
}

func TestAClassSurvivesWrapping(t *testing.T) {
	cause := errors.New("slow down")
	err := fmt.Errorf("list: %w", &source.Error{Class: source.Busy, Err: cause})
	if source.ClassOf(err) != source.Busy || !errors.Is(err, cause) || source.ClassOf(cause) != source.Lost {
		t.Errorf("%v has the class %v, and its cause %v", err, source.ClassOf(err), source.ClassOf(cause))
	}
}

func TestABackendWithoutCursorsIsListedAtEachReconnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots := []map[string]bool{{"a": true, "b": true}, {"b": false}}
		changes := make(chan flagChange)
		backend := flags{changes: changes, snapshot: func() map[string]bool {
			snapshot := snapshots[0]
			snapshots = snapshots[min(1, len(snapshots)-1):]
			return snapshot
		}}
		s := kubestream.Pipeline(backend).Start(t.Context())
		defer s.Close()
		if got, want := eventsFor(s, time.Hour), "added a, added b, synced (listed)"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		close(changes)
		if got, want := eventsFor(s, time.Second), "deleted a (missed), modified b, synced (listed)"; !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q first", got, want)
		}
	})
}

// beating is a backend without abilities, whose watch says ten times a second that it has nothing to send.
type beating struct{ watches atomic.Int32 }

func (b *beating) List(context.Context, source.ListRequest, func(source.Item[int]) error) (source.Page, error) {
	return source.Page{Cursor: "1"}, nil
}

func (b *beating) Watch(ctx context.Context, _ source.WatchRequest) (source.Watcher[int], error) {
	return heartbeats{ctx: ctx, cut: time.After(time.Duration(b.watches.Add(1)) * time.Minute)}, nil
}

type heartbeats struct {
	ctx context.Context
	cut <-chan time.Time
}

func (heartbeats) Close() {}

func (h heartbeats) Next() (source.Item[int], error) {
	select {
	case <-time.After(time.Second / 10):
		return source.Item[int]{Op: source.Progress}, nil
	case <-h.cut:
		return source.Item[int]{}, errors.New("cut")
	case <-h.ctx.Done():
		return source.Item[int]{}, h.ctx.Err()
	}
}

func TestHeartbeatsShowThatAReplayIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubestream.Pipeline(&beating{}).Start(t.Context())
		defer s.Close()
		if got, want := eventsFor(s, 2*time.Minute), "synced (listed), stale, synced (resumed)"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAProjectionIsComparedInPlaceOfItsSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store memory.Collection[int]
		store.Put("", "a", 1)
		s := kubestream.Pipeline(source.Project(store.Backend(nil), func(n int) bool { return n%2 == 0 })).Start(t.Context())
		defer s.Close()
		synctest.Wait()
		store.Put("", "a", 3)
		store.Put("", "a", 4)
		store.Put("", "a", 6)
		if got, want := eventsFor(s, time.Hour), "added a, synced (listed), modified a"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// onlyNames is a backend whose Delete has no object, as the manual allows.
type onlyNames struct{ source.Backend[*int] }

func (b onlyNames) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[*int], error) {
	w, err := b.Backend.Watch(ctx, req)
	return namesWatcher{w}, err
}

type namesWatcher struct{ source.Watcher[*int] }

func (w namesWatcher) Next() (source.Item[*int], error) {
	item, err := w.Watcher.Next()
	if item.Op == source.Delete {
		item.Object = nil
	}
	return item, err
}

func TestProjectIsNotCalledWithNil(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store memory.Collection[*int]
		store.Put("", "a", new(7))
		s := kubestream.Pipeline(source.Project(onlyNames{store.Backend(nil)}, func(n *int) int { return *n })).Start(t.Context())
		defer s.Close()
		eventsFor(s, time.Second)
		store.Delete("", "a")
		if ev := <-s.Events(); ev.Type != stream.Deleted || ev.Final != 7 {
			t.Errorf("got %v with the final state %d, want a delete with 7", ev, ev.Final)
		}
	})
}
