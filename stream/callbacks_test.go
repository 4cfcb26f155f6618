package stream_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestDistinctDropsEqualStatesAndTellsWhatTheReaderReallyGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, stream.Distinct(stream.Filter(p, positive), func(a, b int) bool { return a/10 == b/10 }))
		r.UntilOK()
		for _, state := range []int{2, 3, 11, 12, -1, 1} {
			objects.Put("", "a", state)
		}
		got := r.Expect("modified a", "deleted a (filtered)", "added a")
		if got[0].Old != 1 || got[0].Object != 11 || got[1].Object != 11 || got[1].Final != -1 || r.Stats().Suppressed != 3 {
			t.Errorf("got %+v and %+v", got, r.Stats())
		}
	})
}

func TestMapAfterFilterNeverGetsARejectedState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a", "b")
		r := eventtest.Start(t, stream.Map(stream.Filter(p, positive), func(n int) int { return 100 / n }))
		r.UntilOK()
		objects.Put("", "a", -5)
		objects.Put("", "b", 0)
		if got := r.Expect("deleted a (filtered)", "deleted b (filtered)"); got[0].Final != 100 || got[1].Final != 50 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestHandlersSeeTheEndOfEachBatchAndARecoveryThatComesAsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memberList, memberListPipeline := server("east")
		objects, p := server("a", "b")
		var got []string
		note := func(ev stream.Event[int]) { got = append(got, ev.String()) }
		handlers := stream.Handlers[int]{
			Deleted: note, Progress: note,
			Settled: func(health stream.Health) { got = append(got, fmt.Sprint("settled ", health.OK())) },
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		time.AfterFunc(1*time.Minute, func() { objects.Put("", "a", 1) }) // only the cursor moves
		time.AfterFunc(2*time.Minute, func() { objects.Fail(errLost) })
		time.AfterFunc(3*time.Minute, func() { memberList.Delete("", "east") })
		_ = handlers.Run(ctx, stream.MergeEach(memberListPipeline, func(stream.Key) stream.Pipeline[int] { return p }))
		want := []string{
			"settled false", "settled true", "settled false",
			"deleted east:a (detached)", "deleted east:b (detached)", "progress east: (detached)", "settled true",
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAPanicThatTheCallerRecoversHasEndedEveryStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a")
		var m stream.Monitor
		defer func() {
			if reason, stats := recover(), m.Stats(); reason != "oops" || !stats.Ended || stats.Health.OK() {
				t.Errorf("after the panic %v, the stats are %+v", reason, stats)
			}
		}()
		_ = stream.Handlers[int]{Synced: func(stream.Event[int]) { panic("oops") }}.Run(context.Background(), stream.Observe(p, &m))
	})
}

func TestACallbackThatEndsItsGoroutineEndsTheStreamWithAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a")
		for _, aborted := range []stream.Pipeline[int]{
			stream.Filter(p, func(int) bool { runtime.Goexit(); return true }),
			stream.MergeEach(p, func(stream.Key) stream.Pipeline[int] { runtime.Goexit(); return p }),
		} {
			if err := eventtest.Start(t, aborted).End(); err == nil || !strings.Contains(err.Error(), "callback") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAStageThatSharesItsOutputWithTheLastOneKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a")
		r := eventtest.Start(t, func(ctx context.Context, out chan<- stream.Event[int]) error {
			if err := stream.Send(ctx, out, stream.Event[int]{Type: stream.Stale, Err: errLost, Health: stream.Health{Err: errLost}}); err != nil {
				return err
			}
			return p(ctx, out)
		})
		settle()
		r.Expect("stale", "added a +", "synced (listed)")
	})
}

func TestStatsShowHowLongTheReaderHasHeldTheStreamUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		var m stream.Monitor
		for name, p := range map[string]stream.Pipeline[int]{"plain": p, "subscriber": share(t, p).Subscribe(), "observed": stream.Observe(p, &m)} {
			r := eventtest.Start(t, p)
			r.UntilOK()
			stats := r.Stats
			if name == "observed" {
				stats = m.Stats
			}
			time.Sleep(time.Hour)
			for i := range 200 {
				objects.Put("", "a", i+2)
			}
			for range 168 {
				time.Sleep(time.Second)
				r.Next()
			}
			synctest.Wait()
			if got := stats(); got.HeldUpFor != 168*time.Second || got.HeldUpTime != 168*time.Second {
				t.Errorf("%s: with the reader behind, the stats are %+v", name, got)
			}
			r.Until(func(ev stream.Event[int]) bool { return ev.Object == 201 })
			settle()
			if got := stats(); got.HeldUpFor != 0 || got.HeldUpTime != 168*time.Second {
				t.Errorf("%s: with the reader caught up, the stats are %+v", name, got)
			}
			r.Close()
		}
	})
}
