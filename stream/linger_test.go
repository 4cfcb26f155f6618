package stream_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestADeletedObjectLingersAndThenGoesWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, in := server("a")
		r := eventtest.Start(t, stream.Linger(in, time.Minute))
		if got := r.Expect("added a +", "synced (listed)")[0].Object; !got.Live() {
			t.Errorf("a new object is %+v", got)
		}
		objects.Delete("", "a")
		deleted := time.Now()
		if got := r.Expect("modified a")[0].Object; got.Live() || got.Object != 1 || !got.DeletedAt.Equal(deleted) {
			t.Errorf("the lingering object is %+v", got)
		}
		cursor := objects.Put("", "b", 2)
		if got := r.Expect("added b", "deleted a (removed)")[1]; time.Since(deleted) != time.Minute || got.Cursor != cursor {
			t.Errorf("after %v came %+v", time.Since(deleted), got)
		}
	})
}

func TestASuccessorTakesOverFromALingeringObjectAndNoTimerTouchesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, in := server("a")
		r := eventtest.Start(t, stream.Linger(in, time.Minute))
		r.UntilOK()
		objects.Delete("", "a")
		objects.Put("", "a", 1)
		start := time.Now()
		r.Expect("modified a", "deleted a (removed) +", "added a +", "progress")
		if time.Since(start) != 0 {
			t.Errorf("the successor came after %v", time.Since(start))
		}
		r.Quiet()

		inGap(objects, func() {
			objects.Delete("", "a")
			objects.Put("", "a", 2)
		})
		r.Expect("stale", "deleted a (replaced) +", "added a +", "synced (listed)")
		r.Quiet()
	})
}

func TestALingeringObjectThatPassesTheFilterAgainIsLiveAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, in := server("a")
		r := eventtest.Start(t, stream.Linger(stream.Filter(in, positive), time.Minute))
		r.UntilOK()
		objects.Put("", "a", 0)
		objects.Put("", "a", 1)
		if got := r.Expect("modified a", "modified a"); got[0].Object.Object != 1 || got[0].Object.Live() || !got[1].Object.Live() {
			t.Errorf("got %+v", got)
		}
		r.Quiet()
	})
}

func TestLingerWithNoDurationKeepsNothingAndANegativeOneIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, in := server("a")
		r := eventtest.Start(t, stream.Linger(in, 0))
		r.UntilOK()
		objects.Delete("", "a")
		r.Expect("deleted a (removed)")
		if eventtest.Start(t, stream.Linger(in, -time.Second)).End() == nil {
			t.Error("a negative duration is accepted")
		}
	})
}

// lingerOracle works out from the input alone what Linger's view must be.
type lingerOracle struct {
	mu      sync.Mutex
	objects map[stream.Key]stream.Lingering[int]
}

func (o *lingerOracle) see(ev stream.Event[int]) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case ev.Type == stream.Deleted && ev.Cause == stream.Detached:
		delete(o.objects, ev.Key)
	case ev.Type == stream.Deleted:
		o.objects[ev.Key] = stream.Lingering[int]{Object: ev.Object, DeletedAt: time.Now()}
	case ev.Type.IsChange():
		o.objects[ev.Key] = stream.Lingering[int]{Object: ev.Object}
	case ev.Cause == stream.Detached:
		maps.DeleteFunc(o.objects, func(key stream.Key, _ stream.Lingering[int]) bool { return key.Origin == ev.Key.Origin })
	}
}

func (o *lingerOracle) view(d time.Duration) map[stream.Key]stream.Lingering[int] {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.objects, func(_ stream.Key, l stream.Lingering[int]) bool { return !l.Live() && time.Since(l.DeletedAt) >= d })
	return maps.Clone(o.objects)
}

func TestLingerKeepsTheContractUnderRandomWritesAndFaults(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { lingerHistory(t, rand.New(rand.NewPCG(seed, 13))) })
		})
	}
}

func lingerHistory(t *testing.T, random *rand.Rand) {
	const duration = 10 * time.Second
	var memberList, objects memory.Collection[int]
	in := stream.MergeEach(eventtest.Of(memberList.Backend(nil)), func(stream.Key) stream.Pipeline[int] {
		return stream.Filter(eventtest.Of(objects.Backend(nil)), positive)
	})
	if random.IntN(2) == 0 {
		in = stream.Coalesce(in, stream.CoalesceOptions{Debounce: time.Second})
	}
	var (
		oracle = &lingerOracle{objects: map[stream.Key]stream.Lingering[int]{}}
		view   stream.View[stream.Lingering[int]]
	)
	s := sourcetest.Check(stream.Linger(lingerTap(in, oracle.see), duration)).Start(t.Context())
	defer s.Close()

	for range 150 {
		name, origin := strconv.Itoa(random.IntN(5)), strconv.Itoa(random.IntN(2))
		switch random.IntN(12) {
		case 0:
			memberList.Delete("", origin)
		case 1, 2:
			memberList.Put("", origin, 0)
		case 3:
			objects.Fail(errors.New("down"))
		case 4:
			objects.Compact()
			fallthrough
		case 5:
			objects.Fail(nil)
		case 6, 7:
			objects.Delete("", name)
		default:
			objects.Put("", name, random.IntN(3))
		}
		if random.IntN(3) == 0 {
			continue
		}
		pause := time.After(time.Duration(random.Int64N(int64(duration / 2))))
		for reading := true; reading; {
			select {
			case ev, open := <-s.Events():
				if !open {
					t.Fatal(s.Err())
				}
				view.Apply(ev)
			case <-pause:
				reading = false
			}
		}
		if got, want := maps.Collect(view.All()), oracle.view(duration); !maps.Equal(got, want) {
			t.Fatalf("the view is %v, want %v", got, want)
		}
	}
}

func lingerTap(in stream.Pipeline[int], see func(stream.Event[int])) stream.Pipeline[int] {
	return func(ctx context.Context, out chan<- stream.Event[int]) error {
		return in.Each(ctx, func(ev stream.Event[int]) error {
			see(ev)
			return stream.Send(ctx, out, ev)
		})
	}
}

// Telemetry can arrive after its pod has gone.
func ExampleLinger() {
	var cluster memory.Collection[string]
	cluster.Put("prod", "job-x7k2p", "10.0.0.7")
	pods := kubestream.Pipeline(cluster.Backend(nil))

	for ev := range stream.Linger(pods, 10*time.Millisecond).Start(context.Background()).All() {
		if ev.Type == stream.Synced {
			cluster.Delete("prod", "job-x7k2p")
			continue
		}
		fmt.Println(ev, ev.Object.Object, "live:", ev.Object.Live())
		if ev.Type == stream.Deleted {
			break
		}
	}
	// Output:
	// added prod/job-x7k2p 10.0.0.7 live: true
	// modified prod/job-x7k2p 10.0.0.7 live: false
	// deleted prod/job-x7k2p (removed) 10.0.0.7 live: false
}
