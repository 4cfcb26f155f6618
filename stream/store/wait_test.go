package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// waiter is a wait that runs beside its test.
type waiter struct {
	done chan struct{}
	got  *store.Snapshot[int]
	err  error
}

func begin(wait func() (*store.Snapshot[int], error)) *waiter {
	w := &waiter{done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.got, w.err = wait()
	}()
	return w
}

func (w *waiter) wantWaiting(t *testing.T) {
	t.Helper()
	select {
	case <-w.done:
		t.Fatalf("the wait ended early, with the error %v", w.err)
	case <-time.After(time.Minute):
	}
}

func (w *waiter) wantView(t *testing.T, want string) {
	t.Helper()
	select {
	case <-w.done:
	case <-time.After(time.Minute):
		t.Fatal("the wait did not end")
	}
	if w.err != nil {
		t.Fatal(w.err)
	}
	wantObjects(t, w.got.All(), want)
}

func isEmpty(now *store.Snapshot[int]) bool { return now.Len() == 0 }

func TestUntilJudgesTheLiveSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const unready, ready = 0, 1
		objects, s := follow(t, "a")
		objects.Put("", "b", unready)
		settle()
		w := begin(func() (*store.Snapshot[int], error) {
			return s.Until(t.Context(), func(now *store.Snapshot[int]) bool {
				return now.Len() == 2 && !slices.Contains(slices.Collect(maps.Values(maps.Collect(now.All()))), unready)
			})
		})
		objects.Delete("", "b")
		w.wantWaiting(t)
		objects.Put("", "replacement", ready)
		w.wantView(t, "a=1 replacement=1")
	})
}

func TestAWaitForWhatIsAlreadyGoneReturnsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := follow(t)
		start := time.Now()
		if _, err := s.Until(t.Context(), isEmpty); err != nil || time.Since(start) != 0 {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestUntilJudgesNeitherAnUnsyncedNorAStaleView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var objects memory.Collection[int]
		s := run(t, eventtest.Of(objects.Backend(nil)))
		for range 2 {
			objects.Fail(errLost)
			settle()
			w := begin(func() (*store.Snapshot[int], error) { return s.Until(t.Context(), isEmpty) })
			w.wantWaiting(t)
			objects.Fail(nil)
			w.wantView(t, "")
		}
		var neverRun store.Store[int]
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := neverRun.Until(ctx, isEmpty); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAWaitEndsWithThePipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "a")
		time.AfterFunc(time.Hour, func() { objects.Fail(errFatal) })
		if _, err := s.Until(t.Context(), isEmpty); !errors.Is(err, errFatal) {
			t.Errorf("got %v", err)
		}
		s = run(t, func(context.Context, chan<- stream.Event[int]) error { return nil })
		if _, err := s.Until(t.Context(), isEmpty); !errors.Is(err, store.ErrEnded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestUntilSeenWaitsForAWriteEvenIfItCausesNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "a")
		w := begin(func() (*store.Snapshot[int], error) { return s.UntilSeen(t.Context(), "", "10", kube.CompareCursors) })
		for range 7 {
			objects.Put("", "a", 2)
		}
		w.wantWaiting(t) // at 9, which as a string is after 10
		objects.Put("", "a", 2)
		w.wantView(t, "a=2")
		begin(func() (*store.Snapshot[int], error) { return s.UntilSeen(t.Context(), "", "3", kube.CompareCursors) }).wantView(t, "a=2")
	})
}

func TestUntilSeenMindsOnlyTheHealthOfItsOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var east, west memory.Collection[int]
		s := run(t, stream.Merge(map[string]stream.Pipeline[int]{"east": eventtest.Of(east.Backend(nil)), "west": eventtest.Of(west.Backend(nil))}))
		settle()
		west.Fail(errLost)
		settle()
		cursor := east.Put("", "a", 1)
		begin(func() (*store.Snapshot[int], error) {
			return s.UntilSeen(t.Context(), "east", cursor, kube.CompareCursors)
		}).wantView(t, "east:a=1")

		w := begin(func() (*store.Snapshot[int], error) {
			return s.UntilSeen(t.Context(), "west", "1", kube.CompareCursors)
		})
		w.wantWaiting(t)
		west.Fail(nil)
		w.wantView(t, "east:a=1")
	})
}

func TestUntilSeenRefusesWhatItCouldWaitForForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := follow(t)
		if _, err := s.UntilSeen(t.Context(), "nowhere", "1", kube.CompareCursors); err == nil || !strings.Contains(err.Error(), "nowhere") {
			t.Errorf("an unknown origin gives %v", err)
		}
		if _, err := s.UntilSeen(t.Context(), "", "soon", kube.CompareCursors); err == nil || !strings.Contains(err.Error(), "soon") {
			t.Errorf("a bad cursor gives %v", err)
		}
	})
}

func TestAWaitThatTimesOutSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "a")
		objects.Fail(errLost)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := s.UntilSeen(ctx, "", "7", kube.CompareCursors)
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errLost) || !strings.Contains(err.Error(), `"7", at "2"`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestSnapshotsYieldsNewsAndSkipsAheadForASlowReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var objects memory.Collection[int]
		objects.Fail(errLost)
		time.AfterFunc(time.Minute, func() { objects.Fail(nil) })
		steps := []func(){
			func() {
				for i := range 100 {
					objects.Put("", "a", i+1)
				}
			},
			func() {
				objects.Put("", "a", 100) // only the cursor moves
				time.AfterFunc(time.Hour, func() { objects.Fail(errLost) })
			},
			func() { objects.Fail(nil) },
			func() { objects.Fail(errFatal) },
		}
		var got []string
		for now, err := range run(t, eventtest.Of(objects.Backend(nil))).Snapshots(t.Context()) {
			if err != nil {
				got = append(got, fmt.Sprint(errors.Is(err, errFatal)))
				continue
			}
			steps[len(got)]()
			got = append(got, fmt.Sprint(maps.Collect(now.All()), now.Health().OK()))
			settle()
		}
		if want := []string{"map[] true", "map[a:100] true", "map[a:100] false", "map[a:100] true", "true"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestUntilSyncedWaitsForEveryStoreAndSaysWhichHasNotSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, numbers := follow(t, "a")
		first.Fail(errLost) // it has synced, so this does not matter
		var (
			second memory.Collection[string]
			words  store.Store[string]
		)
		second.Fail(errLost)
		go func() { _ = words.Run(t.Context(), eventtest.Of(second.Backend(nil))) }()

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := store.UntilSynced(ctx, numbers, &words)
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errLost) || !strings.Contains(err.Error(), "store 2 of 2") {
			t.Errorf("got %v", err)
		}
		second.Fail(nil)
		if err := store.UntilSynced(t.Context(), numbers, &words); err != nil || !words.Snapshot().Health().OK() {
			t.Errorf("got %v, with the health %+v", err, words.Snapshot().Health())
		}
	})
}

func TestUntilSyncedFailsAsSoonAsOneStoreCannotSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failed := run(t, func(context.Context, chan<- stream.Event[int]) error { return errFatal })
		if err := store.UntilSynced(t.Context(), new(store.Store[string]), failed); !errors.Is(err, errFatal) {
			t.Errorf("got %v", err)
		}
	})
}
