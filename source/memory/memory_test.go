package memory_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
)

// What every backend has to do is tested by the suite, in package sourcetest.

func watch(t *testing.T, b source.Backend[int], cursor string) source.Watcher[int] {
	t.Helper()
	w, err := b.Watch(t.Context(), source.WatchRequest{Cursor: cursor, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w
}

func list(t *testing.T, b source.Backend[int], cursor string) (objects string, err error) {
	_, err = b.List(t.Context(), source.ListRequest{Cursor: cursor}, func(item source.Item[int]) error {
		objects += fmt.Sprintf("%s/%s=%d ", item.Namespace, item.Name, item.Object)
		return nil
	})
	return objects, err
}

func TestAListAtACursorShowsThatMomentInTheOrderOfTheKeys(t *testing.T) {
	var s memory.Collection[int]
	s.Put("n", "a", 1)
	s.Put("m", "b", 2)
	cursor := s.Put("m", "a", 3)
	s.Delete("n", "a")
	s.Put("m", "a", 4)
	s.Put("m", "c", 5)
	if got, err := list(t, s.Backend(nil), cursor); err != nil || got != "m/a=3 m/b=2 n/a=1 " {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDeletingNothingIsNoWrite(t *testing.T) {
	var s memory.Collection[int]
	if before, after := s.Put("", "a", 1), s.Delete("", "b"); before != after {
		t.Errorf("the cursor moved from %s to %s", before, after)
	}
}

func TestAWriteOutsideTheSelectionIsProgress(t *testing.T) {
	var s memory.Collection[int]
	w := watch(t, s.Backend(func(n int) bool { return n > 0 }), "")
	cursor := s.Put("", "a", -1)
	if item, err := w.Next(); err != nil || item.Op != source.Progress || item.Cursor != cursor {
		t.Errorf("got %+v, %v", item, err)
	}
}

func TestAQuietWatchEndsAtItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s memory.Collection[int]
		began := time.Now()
		if _, err := watch(t, s.Backend(nil), "").Next(); !errors.Is(err, io.EOF) || time.Since(began) != time.Minute {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestFailCutsWatchesAndRefusesRequestsUntilItIsLifted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s memory.Collection[int]
		b, down, cursor := s.Backend(nil), errors.New("down"), s.Put("", "a", 1)
		waiting, idle := watch(t, b, cursor), watch(t, b, cursor)
		time.AfterFunc(time.Second, func() { s.Fail(down) })

		_, nextErr := waiting.Next()
		_, listErr := list(t, b, "")
		var run source.Run
		_, watchErr := b.Watch(t.Context(), source.WatchRequest{Run: &run})
		_, headErr := run.Abilities().Head(t.Context(), cursor)
		s.Put("", "a", 2)
		s.Fail(nil)
		_, idleErr := idle.Next()
		for i, err := range []error{nextErr, listErr, watchErr, headErr, idleErr} {
			if !errors.Is(err, down) {
				t.Errorf("call %d gave %v", i, err)
			}
		}
		if item, err := watch(t, b, cursor).Next(); err != nil || item.Object != 2 {
			t.Errorf("the write during the outage: %+v, %v", item, err)
		}
	})
}

func TestAWatchMayLagTenThousandWritesButNotForEver(t *testing.T) {
	var s memory.Collection[int]
	left := watch(t, s.Backend(nil), "")
	var recent string
	for n := range 20_001 {
		if cursor := s.Put("", "a", n); n == 10_000 {
			recent = cursor
		}
	}
	if _, err := left.Next(); source.ClassOf(err) != source.Expired {
		t.Errorf("got %v, want an expired cursor", err)
	}
	if item, err := watch(t, s.Backend(nil), recent).Next(); err != nil || item.Object != 10_001 {
		t.Errorf("got %+v, %v", item, err)
	}
}

func TestForeignCursorsAreRefusedOrExpired(t *testing.T) {
	var s memory.Collection[int]
	for cursor, want := range map[string]source.Class{"abc": source.Refused, "99": source.Expired, "-9223372036854775808": source.Expired} {
		if _, err := list(t, s.Backend(nil), cursor); source.ClassOf(err) != want {
			t.Errorf("the cursor %q gives %v, want the class %d", cursor, err, want)
		}
	}
}
