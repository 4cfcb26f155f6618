package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// A synctest bubble fails its test if a goroutine is left behind, so each test here checks that too.

func TestAPipelineIsInertAndEachRunHasItsOwnState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		p = stream.Coalesce(stream.Filter(p, positive), stream.CoalesceOptions{})
		objects.Put("", "b", 2)
		for range 2 {
			eventtest.Start(t, p).Expect("added a +", "added b +", "synced (listed)")
		}
	})
}

// everyStage has a goroutine blocked in each stage when its reader stalls.
func everyStage(p stream.Pipeline[int]) stream.Pipeline[int] {
	_, memberList := server("x", "y")
	p = stream.Observe(stream.Map(stream.Filter(p, positive), func(n int) int { return n }), new(stream.Monitor))
	merged := stream.Merge(map[string]stream.Pipeline[int]{"plain": p, "net": stream.Coalesce(p, stream.CoalesceOptions{Debounce: time.Hour})})
	return stream.MergeEach(memberList, func(stream.Key) stream.Pipeline[int] { return merged })
}

func TestAStreamEndsWithoutBeingDrained(t *testing.T) {
	shutdown := errors.New("shutting down")
	for name, tc := range map[string]struct {
		end  func(*stream.Stream[int], context.CancelCauseFunc)
		want error
	}{
		"Close":             {func(s *stream.Stream[int], _ context.CancelCauseFunc) { s.Close() }, nil},
		"cancel":            {func(_ *stream.Stream[int], cancel context.CancelCauseFunc) { cancel(nil) }, context.Canceled},
		"cancel with cause": {func(_ *stream.Stream[int], cancel context.CancelCauseFunc) { cancel(shutdown) }, shutdown},
		"Close, then cancel": {func(s *stream.Stream[int], cancel context.CancelCauseFunc) {
			s.Close()
			cancel(shutdown)
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				objects, p := server("a")
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				s := everyStage(p).Start(ctx)
				settle()
				for i := range 1000 {
					objects.Put("", "a", i+2)
				}
				settle()
				if err := s.Err(); err != nil {
					t.Fatalf("Err is %v while the stream runs", err)
				}

				tc.end(s, cancel)
				synctest.Wait()
				if ev, open := <-s.Events(); open {
					t.Errorf("got %v after the end", ev)
				}
				if err := s.Err(); !errors.Is(err, tc.want) {
					t.Errorf("Err is %v, want %v", err, tc.want)
				}
				if stats := s.Stats(); !stats.Ended || stats.Health.OK() || stats.Backlog != 0 {
					t.Errorf("the stats are %+v", stats)
				}
			})
		})
	}
}

func TestCloseWaitsForThePipelineAndMayBeCalledByMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopped atomic.Bool
		s := stream.Pipeline[int](func(ctx context.Context, _ chan<- stream.Event[int]) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			stopped.Store(true)
			return ctx.Err()
		}).Start(t.Context())
		var closers sync.WaitGroup
		for range 3 {
			closers.Go(func() {
				s.Close()
				if !stopped.Load() || s.Err() != nil {
					t.Errorf("after Close, stopped is %v and Err is %v", stopped.Load(), s.Err())
				}
			})
		}
		closers.Wait()
	})
}

func TestAContextThatHasEndedYieldsNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a")
		ctx, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		s := p.Start(ctx)
		if ev, open := <-s.Events(); open || !errors.Is(s.Err(), context.DeadlineExceeded) {
			t.Errorf("got %v, and the error %v", ev, s.Err())
		}
	})
}

func TestWhatCameBeforeAFailureIsDeliveredAndErrIsThenFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		r := eventtest.Start(t, stream.Filter(p, positive))
		settle()
		objects.Put("", "a", 1)
		settle()
		objects.Fail(errFatal)
		settle()
		r.Expect("synced (listed)", "added a")
		if err := r.End(); !errors.Is(err, errFatal) {
			t.Fatalf("Err is %v", err)
		}
		r.Close()
		if !errors.Is(r.Err(), errFatal) {
			t.Errorf("a late Close changed Err to %v", r.Err())
		}
	})
}

func TestTheEndOfTheInputIsNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int], 1)
		events <- synced
		close(events)
		count := 0
		for _, err := range eventtest.Script(events).Start(t.Context()).All() {
			count++
			if err != nil {
				t.Error(err)
			}
		}
		if count != 1 {
			t.Errorf("got %d pairs, want 1", count)
		}
	})
}

func TestLeavingAllClosesTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a", "b")
		s := everyStage(p).Start(context.Background())
		for range s.All() {
			break
		}
		if !s.Stats().Ended || s.Err() != nil {
			t.Errorf("the stats are %+v, and Err is %v", s.Stats(), s.Err())
		}
	})
}

func TestAllEndsWithTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		var got []string
		for ev, err := range p.Start(t.Context()).All() {
			got = append(got, fmt.Sprint(ev.Type, " ", errors.Is(err, errFatal)))
			if ev.Type == stream.Synced {
				objects.Fail(errFatal)
			}
		}
		if want := []string{"added false", "synced false", " true"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestASlowReaderLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, p)
		r.UntilOK()
		for i := range 2000 {
			objects.Put("", "a", i+2)
		}
		time.Sleep(time.Hour)
		for i := range 2000 {
			if ev := r.Next(); ev.Object != i+2 {
				t.Fatalf("event %d is %v with the state %d", i, ev, ev.Object)
			}
		}
	})
}

func TestProgressIsHiddenUnlessItClosesABatchOrChangesTheHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int], 10)
		r := eventtest.Start(t, eventtest.Script(events))
		events <- synced
		events <- stream.Event[int]{Type: stream.Progress, Cursor: "2", Health: synced.Health}
		events <- stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "a"}, Cursor: "3", Continues: true}
		events <- stream.Event[int]{Type: stream.Progress, Cursor: "3", Health: synced.Health}
		events <- stream.Event[int]{Type: stream.Progress, Cursor: "4"}
		events <- stream.Event[int]{Type: stream.Progress, Cursor: "5"}
		got := r.Expect("synced (listed)", "added a +", "progress", "progress")
		if got[2].Cursor != "3" || got[3].Cursor != "4" {
			t.Errorf("the cursors are %q and %q, want 3 and 4", got[2].Cursor, got[3].Cursor)
		}
		r.Quiet()
	})
}

func TestProgressThatIsAskedForCollapsesAndOvertakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, p, stream.Options{Progress: true})
		r.UntilOK()
		var cursor string
		for range 5 {
			cursor = objects.Put("", "a", 1)
			settle()
		}
		objects.Put("", "a", 2)
		settle()
		if got := r.Expect("progress", "modified a")[0]; got.Cursor != cursor || !got.Health.OK() {
			t.Errorf("got %+v, want the cursor %s and good health", got, cursor)
		}
		r.Quiet()
	})
}

func TestProgressOfOneOriginNeverStandsInForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, eastPipeline := server("a")
		west, westPipeline := server("a")
		r := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"east": eastPipeline, "west": westPipeline}), stream.Options{Progress: true})
		r.UntilOK()
		east.Put("", "a", 1)
		settle()
		west.Put("", "a", 1)
		settle()
		r.Expect("progress east:", "progress west:")
	})
}

func TestEachAndBatchesStopAtTheVisitorsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		enough := errors.New("enough")
		objects, p := server("a", "b")
		if err := p.Each(t.Context(), func(stream.Event[int]) error { return enough }); !errors.Is(err, enough) {
			t.Errorf("Each returned %v", err)
		}
		var sizes []int
		err := p.Batches(t.Context(), func(batch []stream.Event[int]) error {
			sizes = append(sizes, len(batch))
			if len(sizes) == 2 {
				return enough
			}
			objects.Delete("", "a")
			return nil
		})
		if !errors.Is(err, enough) || !slices.Equal(sizes, []int{3, 1}) {
			t.Errorf("Batches returned %v after batches of %v", err, sizes)
		}
	})
}

func TestKeysAreOrderedByOriginThenNamespaceThenName(t *testing.T) {
	keys := []stream.Key{{Name: "z"}, {Namespace: "a", Name: "b"}, {Namespace: "a", Name: "c"}, {Origin: "o", Name: "a"}, {Origin: "o", Namespace: "a", Name: "a"}}
	if got := fmt.Sprint(keys); !slices.IsSortedFunc(keys, stream.Key.Compare) || got != "[z a/b a/c o:a o:a/a]" {
		t.Errorf("%s is misspelt, or does not count as sorted", got)
	}
}
