package stream_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func share(t *testing.T, p stream.Pipeline[int]) *stream.Broadcast[int] {
	shared := new(stream.Broadcast[int])
	var runner sync.WaitGroup
	runner.Go(func() { _ = shared.Run(t.Context(), p) })
	t.Cleanup(runner.Wait)
	settle()
	return shared
}

func TestSubscribersComeAndGoOnOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		var runs atomic.Int32
		shared := share(t, func(ctx context.Context, out chan<- stream.Event[int]) error {
			runs.Add(1)
			return p(ctx, out)
		})
		first, second := eventtest.Start(t, shared.Subscribe()), eventtest.Start(t, shared.Subscribe())
		first.Expect("added a +", "synced (listed)")
		second.Expect("added a +", "synced (listed)")
		objects.Put("", "a", 2)
		first.Expect("modified a")
		first.Close()
		objects.Delete("", "a")
		second.Expect("modified a", "deleted a (removed)")
		if runs.Load() != 1 {
			t.Errorf("the pipeline ran %d times", runs.Load())
		}
	})
}

func TestALateSubscriberGetsASnapshotThenTheHealthThenChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a", "b")
		shared := share(t, p)
		objects.Delete("", "b")
		cursor := objects.Put("", "a", 10)
		settle()
		objects.Fail(errLost)
		settle()

		r := eventtest.Start(t, shared.Subscribe())
		if got := r.Expect("added a +", "synced (listed) +", "stale"); got[0].Object != 10 || got[2].Cursor != cursor || !errors.Is(got[2].Health.Err, errLost) {
			t.Errorf("got %+v", got)
		}
		objects.Put("", "c", 3)
		objects.Fail(nil)
		r.Expect("added c", "synced (resumed)")
		eventtest.Start(t, shared.Subscribe()).Expect("added a +", "added c +", "synced (listed)")
	})
}

func TestASubscriberNeverJoinsInTheMiddleOfABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int])
		shared := share(t, eventtest.Script(events))
		events <- stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "a"}, Cursor: "1", Continues: true}
		settle()
		r := eventtest.Start(t, shared.Subscribe())
		r.Quiet()
		events <- synced
		r.Expect("added a +", "synced (listed)")
	})
}

func TestALateSubscriberHearsNothingOfAnInputThatHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memberList, memberListPipeline := server("east", "west")
		_, p := server("a")
		shared := share(t, stream.MergeEach(memberListPipeline, func(stream.Key) stream.Pipeline[int] { return p }))
		memberList.Delete("", "east")
		settle()
		r := eventtest.Start(t, shared.Subscribe())
		for _, ev := range r.UntilOK() {
			if ev.Key.Origin == "east" {
				t.Errorf("got %v", ev)
			}
		}
		wantView(t, r, map[string]int{"west:a": 1})
	})
}

func TestAStalledSubscriberDelaysNoOtherAndCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const updates = 5000
		objects, p := server("a")
		shared := share(t, p)
		stalled, quick := eventtest.Start(t, shared.Subscribe()), eventtest.Start(t, shared.Subscribe())
		quick.UntilOK()
		settle()
		for i := range updates {
			objects.Put("", "a", i+2)
			quick.Expect("modified a")
		}
		if backlog := stalled.Stats().Backlog; backlog < 1000 || backlog > 1100 {
			t.Errorf("the backlog is %d", backlog)
		}
		if got := stalled.Until(func(stream.Event[int]) bool { return stalled.View["a"] == updates+1 }); len(got) > 1100 {
			t.Errorf("catching up took %d events", len(got))
		}
		objects.Delete("", "a")
		stalled.Expect("deleted a (removed)")
	})
}

func TestSubscribersEndAsTheRunDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		var shared stream.Broadcast[int]
		early := eventtest.Start(t, shared.Subscribe())
		time.AfterFunc(time.Second, func() { objects.Fail(errFatal) })
		if err := shared.Run(t.Context(), p); !errors.Is(err, errFatal) {
			t.Errorf("Run returned %v", err)
		}
		late := eventtest.Start(t, shared.Subscribe())
		early.Expect("added a +", "synced (listed)")
		late.Expect("added a +", "synced (listed) +", "stale")
		for _, r := range []*eventtest.Reader[int]{early, late} {
			if err := r.End(); !errors.Is(err, errFatal) {
				t.Errorf("a subscriber ended with %v", err)
			}
		}
		if err := shared.Run(t.Context(), p); err == nil || !strings.Contains(err.Error(), "already") {
			t.Errorf("a second Run returned %v", err)
		}
	})
}

func TestHandlersRunInOrderAndOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int], 10)
		for kind := stream.Added; kind <= stream.Progress; kind++ {
			events <- stream.Event[int]{Type: kind}
		}
		close(events)
		var got []string
		note := func(name string) func(stream.Event[int]) {
			return func(ev stream.Event[int]) {
				time.Sleep(time.Minute / time.Duration(ev.Type)) // the later ones would finish first
				got = append(got, name)
			}
		}
		handlers := stream.Handlers[int]{
			Added: note("added"), Modified: note("modified"), Deleted: note("deleted"),
			Skipped: note("skipped"), Synced: note("synced"), Stale: note("stale"),
		}
		err := handlers.Run(t.Context(), eventtest.Script(events))
		if want := []string{"added", "modified", "deleted", "skipped", "synced", "stale"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	})
}

func TestHandlersMayBeNilAndEndWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := (stream.Handlers[int]{}).Run(ctx, p); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestASubscriberThatOverflowsWithChangesAloneStaysHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writes = 5000
		objects, p := server("a")
		var hub stream.Broadcast[int]
		go func() { _ = hub.Run(t.Context(), p) }()
		s := hub.Subscribe().Start(t.Context())
		defer s.Close()
		for ev := range s.Events() {
			if ev.Type == stream.Synced {
				break
			}
		}
		for n := range writes {
			objects.Put("", "a", 10+n)
		}
		synctest.Wait()
		for ev := range s.Events() {
			if ev.Type.IsMarker() {
				if !ev.Health.OK() {
					t.Errorf("the net changes end with the health %+v", ev.Health)
				}
				return
			}
		}
	})
}
