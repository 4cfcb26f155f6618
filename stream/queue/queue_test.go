package queue_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
)

func takeASecond(context.Context, string, int) error {
	time.Sleep(time.Second)
	return nil
}

func TestWorkStartsOnceEveryInputHasSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, numbers := newRig(t, queue.Options{}, succeed), make(script[int])
		r.Add(stream.Key{Name: "early"})
		r.start(queue.Keys(r.in.run), queue.Keys(numbers.run))
		r.in.change(stream.Added, "a")
		r.in.sync()
		r.in.sync()
		numbers.change(stream.Added, "a", "b")
		numbers.send(stream.Event[int]{Type: stream.Synced}) // only one origin of a merge
		r.expect(time.Minute, "")
		numbers.sync()
		r.expect(0, "early@1m0s a@1m0s b@1m0s")
	})
}

func TestMarkersAndSkippedObjectsCauseNoWorkAndStopNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, succeed)
		r.in.change(stream.Skipped, "a")
		r.in.send(stream.Event[string]{Type: stream.Stale, Health: stream.Health{Synced: true, Err: errBoom}})
		r.Add(stream.Key{Name: "b"})
		r.expect(time.Minute, "b@0s")
	})
}

func TestAChangeWakesTheOldOwnerAndTheNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, queue.Options{}, succeed)
		r.start(queue.KeysOf(r.in.run, func(_ stream.Key, owner string) []stream.Key {
			if owner == "nobody" {
				return nil
			}
			return []stream.Key{{Name: owner}}
		}))
		r.in.sync()
		for _, step := range []struct {
			ev   stream.Event[string]
			want string
		}{
			{stream.Event[string]{Type: stream.Added, Object: "nobody"}, ""},
			{stream.Event[string]{Type: stream.Modified, Old: "nobody", Object: "a"}, "a@0s"},
			{stream.Event[string]{Type: stream.Modified, Old: "a", Object: "a"}, "a@0s"},
			{stream.Event[string]{Type: stream.Modified, Old: "a", Object: "b"}, "a@0s b@0s"},
			{stream.Event[string]{Type: stream.Deleted, Object: "b", Final: "c"}, "c@0s b@0s"},
		} {
			r.in.send(step.ev)
			r.expect(0, step.want)
		}
	})
}

func TestAKeyThatChangesWhileHandledRunsOnceMoreAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{Workers: 4}, takeASecond)
		r.in.change(stream.Added, "a", "b")
		r.in.change(stream.Modified, "a", "a", "a")
		r.expect(time.Minute, "a@0s b@0s a@1s")
	})
}

func TestNoChangeIsLostAndNoKeyRunsTwiceAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var state, handled, running [5]atomic.Int64
		r := synced(t, queue.Options{Workers: 3}, func(_ context.Context, name string, run int) error {
			k, _ := strconv.Atoi(name)
			defer running[k].Add(-1)
			if running[k].Add(1) > 1 {
				t.Errorf("key %d runs twice at once", k)
			}
			seen := state[k].Load()
			time.Sleep(time.Duration(run%7) * time.Millisecond)
			if run%3 == 0 {
				return errBoom
			}
			handled[k].Store(seen)
			return nil
		})
		random := rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			k := random.IntN(len(state))
			state[k].Add(1)
			r.Add(stream.Key{Name: strconv.Itoa(k)})
			time.Sleep(time.Duration(random.IntN(4)) * time.Millisecond)
		}
		time.Sleep(time.Hour)
		for k := range state {
			if got, want := handled[k].Load(), state[k].Load(); got != want {
				t.Errorf("key %d was last handled in state %d, and is in %d", k, got, want)
			}
		}
	})
}

func TestStatsShowDepthWaitAndDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, takeASecond)
		r.in.change(stream.Added, "a", "b", "c", "c")
		r.expectStats(queue.Stats{Depth: 2, Running: 1})
		r.expect(time.Minute, "a@0s b@1s c@2s")
		r.expectStats(queue.Stats{Runs: 3, WaitTime: 3 * time.Second, HandleTime: 3 * time.Second})
	})
}

func TestStoppingWaitsForRunningHandlersAndDropsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := synced(t, queue.Options{}, func(ctx context.Context, name string, _ int) error {
			if name == "timed" {
				return queue.After(time.Minute)
			}
			<-ctx.Done()
			time.Sleep(time.Second)
			return ctx.Err()
		})
		r.in.change(stream.Added, "timed", "slow", "waiting")
		start := time.Now()
		r.stop()
		if err := <-r.ended; !errors.Is(err, context.Canceled) || time.Since(start) != time.Second {
			t.Errorf("Run returned %v after %v", err, time.Since(start))
		}
		r.Add(stream.Key{Name: "late"})
		r.expect(time.Hour, "timed@0s slow@0s")
		r.expectStats(queue.Stats{Runs: 2, HandleTime: time.Second})
	})
}

func TestAnInputThatEndsStopsTheQueueWithTheReason(t *testing.T) {
	for want, reason := range map[string]error{`queue "test": boom`: errBoom, `queue "test": input 2 has ended`: nil} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, queue.Options{}, succeed)
			r.Add(stream.Key{Name: "a"})
			r.start(queue.Keys(r.in.run), queue.Keys(func(context.Context, chan<- stream.Event[int]) error { return reason }))
			if err := <-r.ended; err.Error() != want || reason != nil && !errors.Is(err, reason) {
				t.Errorf("Run returned %v, want %s", err, want)
			}
			r.expect(time.Hour, "")
		})
	}
}

func TestMistakesAreReportedByRun(t *testing.T) {
	// That none of these queues leaves a goroutine shows too that New starts none.
	synctest.Test(t, func(t *testing.T) {
		handle := func(context.Context, stream.Key) error { return nil }
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		used := queue.New("q", handle)
		if err := used.Run(ctx); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		for want, err := range map[string]error{
			"run already":      used.Run(ctx),
			"not -1":           queue.New("q", handle, queue.Options{Workers: -1}).Run(ctx),
			"not 100001":       queue.New("q", handle, queue.Options{Workers: 100_001}).Run(ctx),
			"input 1 is empty": queue.New("q", handle).Run(ctx, queue.Input{}),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestKeysOfAfterAFilterWakesTheFormerOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, queue.Options{}, succeed)
		owned := stream.Filter(r.in.run, func(owner string) bool { return owner != "" })
		r.start(queue.KeysOf(owned, func(key stream.Key, owner string) []stream.Key { return []stream.Key{key.WithName(owner[:1])} }))
		r.in.sync()
		key := stream.Key{Origin: "east", Name: "pod"}
		r.in.send(stream.Event[string]{Type: stream.Added, Key: key, Object: "a"})
		r.expect(0, "east:a@0s")
		r.in.send(stream.Event[string]{Type: stream.Modified, Key: key, Old: "a"})
		r.expect(0, "east:a@0s")
		r.in.send(stream.Event[string]{Type: stream.Modified, Key: key, Object: "b"})
		r.expect(0, "east:b@0s")
		r.in.send(stream.Event[string]{Type: stream.Deleted, Cause: stream.Removed, Key: key, Object: "b"})
		r.expect(0, "east:b@0s")
	})
}

func TestUntilHandledWaitsForOneRunOfEachListedKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, queue.Options{}, func(_ context.Context, name string, _ int) error {
			time.Sleep(time.Second)
			if name == "broken" {
				return errors.New("it always fails")
			}
			return nil
		})
		r.start(queue.Keys(r.in.run))
		r.in.change(stream.Added, "broken", "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := r.UntilHandled(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("before the sync: %v", err)
		}
		r.in.sync()
		r.in.change(stream.Added, "later")
		start := time.Now()
		if err := r.UntilHandled(t.Context()); err != nil || time.Since(start) != 2*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		r.stop()
		<-r.ended
		if r.UntilHandled(t.Context()) != nil {
			t.Error("the queue forgets it when it stops")
		}
	})
}

func TestUntilHandledEndsWithAnEmptyListOrWithTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := synced(t, queue.Options{}, succeed).UntilHandled(t.Context()); err != nil {
			t.Errorf("an empty list gives %v", err)
		}
		forbidden := errors.New("forbidden")
		r := newRig(t, queue.Options{}, succeed)
		r.start(queue.Keys(func(context.Context, chan<- stream.Event[int]) error { return forbidden }))
		if err := r.UntilHandled(t.Context()); !errors.Is(err, forbidden) {
			t.Errorf("a failed input gives %v", err)
		}
		r = newRig(t, queue.Options{Workers: -1}, succeed)
		r.start()
		if err := r.UntilHandled(t.Context()); err == nil || !strings.Contains(err.Error(), "workers") {
			t.Errorf("a queue that cannot start gives %v", err)
		}
	})
}
