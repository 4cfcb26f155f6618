package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// A journal is what the calls of PerObject have done.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) note(parts ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, strings.TrimSpace(fmt.Sprintln(parts...)))
}

func (j *journal) expect(t *testing.T, want ...string) {
	t.Helper()
	settle()
	j.mu.Lock()
	defer j.mu.Unlock()
	slices.Sort(j.lines)
	if !slices.Equal(j.lines, want) {
		t.Fatalf("got %q, want %q", j.lines, want)
	}
	j.lines = nil
}

func TestPerObjectRunsOneCallForEachObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a", "b")
		var calls journal
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			ended <- stream.PerObject(ctx, p, func(ctx context.Context, key stream.Key, state int) error {
				calls.note("start", key, state)
				<-ctx.Done()
				time.Sleep(time.Minute) // a slow clean-up
				calls.note("end", key, state)
				return errors.New("this does not count")
			})
		}()
		calls.expect(t, "start a 1", "start b 2")

		objects.Put("", "a", 10)
		objects.Fail(errLost)
		time.Sleep(time.Hour)
		objects.Fail(nil)
		time.Sleep(time.Minute)
		calls.expect(t)

		// The successors of a wait for its clean-up, and the one that has gone by then never starts.
		for _, state := range []int{20, 30} {
			objects.Delete("", "a")
			objects.Put("", "a", state)
		}
		objects.Put("", "c", 3)
		calls.expect(t, "start c 3")
		time.Sleep(time.Minute)
		calls.expect(t, "end a 1", "start a 30")

		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("it has ended with %v", err)
		}
		calls.note("returned")
		calls.expect(t, "end a 30", "end b 2", "end c 3", "returned")
	})
}

func TestAFailureOfACallOrOfThePipelineStopsAllCalls(t *testing.T) {
	errCall := errors.New("the call has failed")
	for _, want := range []error{errCall, errFatal} {
		synctest.Test(t, func(t *testing.T) {
			objects, p := server("good", "done")
			time.AfterFunc(time.Minute, func() {
				if errors.Is(want, errCall) {
					objects.Put("", "bad", 0)
				} else {
					objects.Fail(errFatal)
				}
			})
			var cause error
			err := stream.PerObject(t.Context(), p, func(ctx context.Context, key stream.Key, _ int) error {
				switch key.Name {
				case "bad":
					return errCall
				case "good":
					<-ctx.Done()
					cause = context.Cause(ctx)
				}
				return nil
			})
			if !errors.Is(err, want) || !errors.Is(cause, want) || errors.Is(want, errCall) && !strings.HasPrefix(err.Error(), "bad: ") {
				t.Errorf("it has ended with %v, and stopped the other call with %v; want %v", err, cause, want)
			}
		})
	}
}

func TestTheCallsForAFinitePipelineAreLeftToFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recording := func(ctx context.Context, out chan<- stream.Event[int]) error {
			return stream.NewEmitter(ctx, out).SendBatch([]stream.Event[int]{{Type: stream.Added, Key: stream.Key{Name: "a"}}, synced})
		}
		finished := false
		err := stream.PerObject(t.Context(), recording, func(ctx context.Context, _ stream.Key, _ int) error {
			time.Sleep(time.Minute)
			finished = ctx.Err() == nil
			return nil
		})
		if err != nil || !finished {
			t.Errorf("it has ended with %v, and finished is %t", err, finished)
		}
	})
}

// This one runs on the real clock.
func TestCallsForOneKeyNeverOverlap(t *testing.T) {
	objects, p := server()
	var running [4]atomic.Int32
	errLast := errors.New("the last object")
	go func() {
		rng := rand.New(rand.NewPCG(1, 1))
		for range 2000 {
			n := rng.IntN(len(running))
			objects.Delete("", strconv.Itoa(n))
			objects.Put("", strconv.Itoa(n), n)
			runtime.Gosched()
		}
		objects.Put("", "last", -1)
	}()
	err := stream.PerObject(t.Context(), p, func(ctx context.Context, key stream.Key, n int) error {
		if n < 0 {
			return errLast
		}
		if running[n].Add(1) > 1 {
			t.Errorf("two calls for %v run at once", key)
		}
		<-ctx.Done()
		running[n].Add(-1)
		return nil
	})
	if !errors.Is(err, errLast) {
		t.Error(err)
	}
}

func TestFilterKeysChoosesByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("web-0", "db-0")
		r := eventtest.Start(t, stream.FilterKeys(p, func(key stream.Key) bool { return strings.HasPrefix(key.Name, "web-") }))
		r.Expect("added web-0 +", "synced (listed)")
		objects.Put("", "db-0", 5)
		r.Quiet()
		inGap(objects, func() {
			objects.Delete("", "db-0")
			objects.Delete("", "web-0")
		})
		r.Expect("stale", "deleted web-0 (missed) +", "synced (listed)")
	})
}
