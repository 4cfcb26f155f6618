package stream_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// stall starts p, and fills what lies between its backlog and the reader, so that
// all later writes meet in the backlog. The function that it returns reads that filling.
func stall(t *testing.T, objects *memory.Collection[int], p stream.Pipeline[int]) (r *eventtest.Reader[int], resume func()) {
	r = eventtest.Start(t, stream.Coalesce(p, stream.CoalesceOptions{}))
	r.UntilOK()
	objects.Put("", "filling", 1)
	settle()
	return r, func() {
		t.Helper()
		time.Sleep(time.Minute)
		r.Expect("added filling +", "progress")
	}
}

func TestCoalesceGivesAStalledReaderTheNetChangesAsOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("changed", "gone", "restored", "reborn")
		r, resume := stall(t, objects, p)
		objects.Put("", "changed", 10)
		objects.Put("", "changed", 11)
		objects.Put("", "gone", 20)
		objects.Delete("", "gone")
		objects.Put("", "restored", 30)
		objects.Put("", "restored", 3)
		objects.Delete("", "reborn")
		objects.Put("", "reborn", 4)
		objects.Put("", "brief", 1)
		objects.Delete("", "brief")
		objects.Put("", "new", 1)
		cursor := objects.Put("", "new", 2)
		resume()
		got := r.Expect("deleted gone (removed) +", "deleted reborn (removed) +", "modified changed +", "added new +", "added reborn +", "progress")
		if got[0].Object != 2 || got[0].Final != 20 || got[2].Old != 1 || got[5].Cursor != cursor || !got[5].Health.OK() {
			t.Errorf("got %+v", got)
		}
		wantView(t, r, map[string]int{"changed": 11, "restored": 3, "reborn": 4, "new": 2, "filling": 1})
		r.Quiet()
	})
}

func TestAnObjectAddedAndMissedWhileTheReaderStallsIsNeverSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		r, resume := stall(t, objects, p)
		objects.Put("", "a", 1)
		settle()
		inGap(objects, func() { objects.Delete("", "a") })
		resume()
		r.Expect("synced (listed)")
		r.Quiet()
	})
}

func TestCoalesceClosesABatchWithTheNewestMarker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		r, resume := stall(t, objects, p)
		objects.Put("", "a", 1)
		settle()
		objects.Fail(errLost)
		resume()
		if got := r.Expect("added a +", "stale"); !errors.Is(got[1].Err, errLost) {
			t.Errorf("the reason is %v", got[1].Err)
		}
	})
}

func TestCoalesceNeverHandsOnHalfABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int])
		r := eventtest.Start(t, stream.Coalesce(eventtest.Script(events), stream.CoalesceOptions{}))
		events <- stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "a"}, Cursor: "1", Continues: true}
		r.Quiet()
		events <- synced
		r.Expect("added a +", "synced (listed)")
	})
}

func TestCoalesceDeliversWhatItHoldsWhenItsInputEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		r := eventtest.Start(t, stream.Coalesce(p, stream.CoalesceOptions{Debounce: time.Hour}))
		r.UntilOK()
		objects.Put("", "a", 1)
		settle()
		objects.Fail(errFatal)
		r.Expect("added a +", "progress")
		if err := r.End(); !errors.Is(err, errFatal) {
			t.Errorf("Err is %v", err)
		}
	})
}

func TestAMillionUpdatesToAStalledReaderLeaveMemoryFlatAndTheViewRight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const objects, updates = 100, 1_000_000
		var (
			keys        [objects]stream.Key
			early, late int64
			sent        = make(chan struct{})
		)
		flood := func(ctx context.Context, out chan<- stream.Event[int]) error {
			for i := range keys {
				keys[i].Name = strconv.Itoa(i)
				out <- stream.Event[int]{Type: stream.Added, Key: keys[i], Object: i, Continues: true}
			}
			out <- synced
			for i := objects; i < objects+updates; i++ {
				if i == updates/100 {
					early = liveHeap()
				}
				out <- stream.Event[int]{Type: stream.Modified, Key: keys[i%objects], Object: i, Old: i - objects}
			}
			late = liveHeap()
			close(sent)
			<-ctx.Done()
			return ctx.Err()
		}
		r := eventtest.Start(t, stream.Coalesce(flood, stream.CoalesceOptions{}))
		<-sent
		synctest.Wait()
		if growth := late - early; growth > 500_000 {
			t.Errorf("the heap grew by %d bytes", growth)
		}
		if backlog := r.Stats().Backlog; backlog < objects || backlog > 2*objects+1 {
			t.Errorf("the backlog is %d", backlog)
		}

		r.UntilOK()
		if net := r.UntilOK(); len(net) != objects+1 {
			t.Errorf("the updates came to %d events", len(net))
		}
		want := map[string]int{}
		for i, key := range keys {
			want[key.Name] = updates + i
		}
		wantView(t, r, want)
		r.Quiet()
		if r.Stats().Backlog != 0 {
			t.Errorf("a backlog of %d is left", r.Stats().Backlog)
		}
	})
}

func TestNamesThatComeAndGoLeaveNoBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		r, resume := stall(t, objects, p)
		for i := range 4000 {
			objects.Put("", strconv.Itoa(i), i)
			objects.Delete("", strconv.Itoa(i))
		}
		settle()
		if r.Stats().Backlog > 1 {
			t.Errorf("the backlog is %d", r.Stats().Backlog)
		}
		resume()
		r.Quiet()
	})
}

func TestDebounce(t *testing.T) {
	for name, tc := range map[string]struct {
		opts   stream.CoalesceOptions
		writes int // one a second
		want   time.Duration
	}{
		"none by default":              {stream.CoalesceOptions{}, 1, 0},
		"waits for a pause":            {stream.CoalesceOptions{Debounce: 2 * time.Second}, 4, 5 * time.Second},
		"at most ten times as long":    {stream.CoalesceOptions{Debounce: 2 * time.Second}, 30, 20 * time.Second},
		"at most as long as MaxDelay":  {stream.CoalesceOptions{Debounce: 2 * time.Second, MaxDelay: 3 * time.Second}, 30, 3 * time.Second},
		"a MaxDelay below it prevails": {stream.CoalesceOptions{Debounce: time.Minute, MaxDelay: time.Second}, 1, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				objects, p := server("a")
				r := eventtest.Start(t, stream.Coalesce(p, tc.opts))
				r.UntilOK()
				var writer sync.WaitGroup
				defer writer.Wait()
				start := time.Now()
				writer.Go(func() {
					for i := range tc.writes {
						objects.Put("", "a", i+2)
						time.Sleep(time.Second)
					}
				})
				r.Expect("modified a +", "progress")
				if time.Since(start) != tc.want {
					t.Errorf("the change took %v, want %v", time.Since(start), tc.want)
				}
			})
		})
	}
}

func TestDebounceHoldsBackNeitherSyncedNorStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, stream.Coalesce(p, stream.CoalesceOptions{Debounce: time.Hour}))
		r.Expect("added a +", "synced (listed)")
		objects.Put("", "a", 2)
		r.Quiet()
		objects.Fail(errLost)
		r.Expect("modified a +", "stale")
	})
}

func TestCoalesceKeepsAResetOfAnOriginThatThenLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, ok := stream.Key{Origin: "a"}, stream.Health{Synced: true}
		oneBatch := func(ctx context.Context, out chan<- stream.Event[int]) error {
			return errors.Join(
				stream.Send(ctx, out, stream.Event[int]{Type: stream.Synced, Cause: stream.Reset, Key: a, Health: ok, Continues: true}),
				stream.Send(ctx, out, stream.Event[int]{Type: stream.Progress, Cause: stream.Detached, Key: a, Health: ok}),
			)
		}
		eventtest.Start(t, stream.Coalesce(oneBatch, stream.CoalesceOptions{})).Expect("synced a: (reset) +", "progress a: (detached)")
	})
}

// A checkpoint replays its view before it has synced. The marker that ended the origin came with those objects still in the view.
func TestCoalesceEndsAnOriginBeforeItsNextRunAnnouncesAnything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		origin, object := stream.Key{Origin: "a"}, stream.Key{Origin: "a", Name: "x"}
		events := make(chan stream.Event[int], 10)
		events <- stream.Event[int]{Type: stream.Added, Key: object, UID: "u", Cursor: "5", Continues: true}
		events <- stream.Event[int]{Type: stream.Synced, Cause: stream.Listed, Key: origin, Cursor: "5", Health: stream.Health{Synced: true}}
		r := eventtest.Start(t, stream.Coalesce(eventtest.Script(events), stream.CoalesceOptions{Debounce: time.Second}))
		r.UntilOK()

		events <- stream.Event[int]{Type: stream.Deleted, Cause: stream.Detached, Key: object, UID: "u", Cursor: "5", Continues: true}
		events <- stream.Event[int]{Type: stream.Progress, Cause: stream.Detached, Key: origin, Cursor: "5"}
		events <- stream.Event[int]{Type: stream.Added, Key: object, UID: "u", Cursor: "3", Continues: true}
		events <- stream.Event[int]{Type: stream.Progress, Key: origin, Cursor: "3"}
		got := r.Expect("deleted a:x (detached) +", "progress a: (detached)", "added a:x +", "progress a:")
		if got[1].Cursor != "5" || got[2].Cursor != "3" {
			t.Errorf("the cursors are %q and %q, want 5 and 3", got[1].Cursor, got[2].Cursor)
		}
	})
}
