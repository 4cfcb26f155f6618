package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

var (
	errLost  = errors.New("connection refused")
	errFatal = &source.Error{Class: source.Fatal, Err: errors.New("beyond repair")}

	synced = stream.Event[int]{Type: stream.Synced, Cause: stream.Listed, Cursor: "1", Health: stream.Health{Synced: true}}
)

func run(tb testing.TB, p stream.Pipeline[int]) *store.Store[int] {
	s := new(store.Store[int])
	var runner sync.WaitGroup
	runner.Go(func() { _ = s.Run(tb.Context(), p) })
	tb.Cleanup(runner.Wait)
	return s
}

// follow starts a store of objects with these names, and the states 1, 2, 3 and so on.
func follow(t *testing.T, names ...string) (*memory.Collection[int], *store.Store[int]) {
	objects := new(memory.Collection[int])
	for i, name := range names {
		objects.Put("", name, i+1)
	}
	s := run(t, eventtest.Of(objects.Backend(nil)))
	settle()
	return objects, s
}

// settle outlasts the delay before a retry.
func settle() { time.Sleep(time.Minute) }

func wantObjects(t *testing.T, objects func(func(stream.Key, int) bool), want string) {
	t.Helper()
	var got []string
	for key, state := range objects {
		got = append(got, fmt.Sprint(key, "=", state))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheZeroStoreIsEmptyAndUnsynced(t *testing.T) {
	now := new(store.Store[int]).Snapshot()
	if _, ok := now.Get(stream.Key{Name: "a"}); ok || now.Len() != 0 || now.Cursor("") != "" || now.Health().Synced {
		t.Errorf("got %+v", now)
	}
}

func TestASnapshotHasTheViewItsCursorAndItsHealthAndNeverChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "c", "b", "a")
		before := s.Snapshot()
		objects.Delete("", "b")
		objects.Delete("", "c")
		objects.Put("", "c", 1)
		objects.Put("", "a", 30)
		cursor := objects.Put("", "a", 30) // no change, but the cursor moves
		settle()
		objects.Fail(errLost)
		settle()

		now := s.Snapshot()
		wantObjects(t, now.All(), "a=30 c=1")
		if state, ok := now.Get(stream.Key{Name: "a"}); !ok || state != 30 || now.Len() != 2 {
			t.Errorf("a is %d, of %d objects", state, now.Len())
		}
		if c := (stream.Key{Name: "c"}); now.UID(c) == before.UID(c) || now.UID(stream.Key{Name: "b"}) != "" {
			t.Error("the UIDs are out of date")
		}
		if now.Cursor("") != cursor || !errors.Is(now.Health().Err, errLost) {
			t.Errorf("the cursor is %s, and the health %+v", now.Cursor(""), now.Health())
		}
		wantObjects(t, before.All(), "a=3 b=2 c=1")
		if before.Cursor("") != "4" || !before.Health().OK() {
			t.Errorf("the old cursor is %s, and the old health %+v", before.Cursor(""), before.Health())
		}
	})
}

func TestEachOriginHasItsCursorUntilItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var memberList, objects memory.Collection[int]
		objects.Put("", "a", 1)
		memberList.Put("", "east", 0)
		memberList.Put("", "west", 0)
		s := run(t, stream.MergeEach(eventtest.Of(memberList.Backend(nil)), func(stream.Key) stream.Pipeline[int] { return eventtest.Of(objects.Backend(nil)) }))
		settle()
		memberList.Delete("", "east")
		settle()
		now := s.Snapshot()
		wantObjects(t, now.All(), "west:a=1")
		if now.Cursor("east") != "" || now.Cursor("west") != "2" {
			t.Errorf("the cursors are %q and %q", now.Cursor("east"), now.Cursor("west"))
		}
	})
}

func TestTheLastViewOutlivesThePipelineAndRunWorksOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "a")
		objects.Fail(errFatal)
		settle()
		wantObjects(t, s.Snapshot().All(), "a=1")
		if !errors.Is(s.Snapshot().Health().Err, errFatal) {
			t.Errorf("the health is %+v", s.Snapshot().Health())
		}
		if err := s.Run(t.Context(), eventtest.Script[int](nil)); err == nil || !strings.Contains(err.Error(), "already") {
			t.Errorf("a second Run returned %v", err)
		}
	})
}

func TestTrackPassesAnEventOnOnlyOnceTheStoreShowsItsBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			s       store.Store[int]
			objects memory.Collection[int]
		)
		objects.Put("", "a", 1)
		objects.Put("", "b", 2)
		r := eventtest.Start(t, s.Track(eventtest.Of(objects.Backend(nil))))
		r.Expect("added a +")
		wantObjects(t, s.Snapshot().All(), "a=1 b=2")
		objects.Delete("", "a")
		r.Expect("added b +", "synced (listed)", "deleted a (removed)")
		wantObjects(t, s.Snapshot().All(), "b=2")
	})
}

func TestConcurrentReadersNeverSeeHalfABatch(t *testing.T) {
	const size, rounds = 40, 300
	// Each batch gives every object the number of the round.
	s := run(t, func(ctx context.Context, out chan<- stream.Event[int]) error {
		for round := 1; round <= rounds; round++ {
			for i := range size {
				ev := stream.Event[int]{Type: stream.Modified, Key: stream.Key{Name: strconv.Itoa(i)}, Object: round, Old: round - 1, Continues: true}
				if round == 1 {
					ev.Type = stream.Added
				}
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			}
			marker := synced
			marker.Cursor = strconv.Itoa(round)
			if err := stream.Send(ctx, out, marker); err != nil {
				return err
			}
		}
		return nil
	})
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			byRound := store.NewIndex(s, func(round int) []int { return []int{round} })
			for round := 0; round < rounds; runtime.Gosched() {
				now := s.Snapshot()
				round, _ = strconv.Atoi(now.Cursor(""))
				all, found := maps.Collect(now.All()), maps.Collect(byRound.Lookup(now, round))
				if !maps.Equal(all, found) || len(all) != size*min(round, 1) {
					t.Errorf("in round %d the view is %v, of which the index has %d", round, all, len(found))
					return
				}
			}
		})
	}
	readers.Wait()
}

func digits(n int) []rune { return []rune(strconv.Itoa(n)) }

func TestAnIndexFollowsTheView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t, "a", "b")
		older := s.Snapshot()
		byDigit := store.NewIndex(s, digits)
		wantObjects(t, byDigit.Lookup(older, '2'), "b=2")
		wantObjects(t, byDigit.Lookup(s.Snapshot(), '2'), "b=2")

		objects.Put("", "c", 11)
		objects.Put("", "a", 23)
		objects.Put("", "d", 12)
		objects.Delete("", "b")
		settle()
		for digit, want := range map[rune]string{'1': "c=11 d=12", '2': "a=23 d=12", '3': "a=23", '4': ""} {
			wantObjects(t, byDigit.Lookup(s.Snapshot(), digit), want)
		}
		wantObjects(t, byDigit.Lookup(older, '1'), "a=1")
		for range byDigit.Lookup(s.Snapshot(), '1') {
			break // which panics if the iterator goes on
		}
	})
}

func TestAnIndexAgreesWithAScanAfterRandomWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, s := follow(t)
		byDigit, random := store.NewIndex(s, digits), rand.New(rand.NewPCG(5, 6))
		var kept []*store.Snapshot[int]
		for i := range 2000 {
			if name := strconv.Itoa(random.IntN(200)); random.IntN(4) == 0 {
				objects.Delete("", name)
			} else {
				objects.Put("", name, random.IntN(1000))
			}
			if i%200 == 0 {
				settle()
				kept = append(kept, s.Snapshot())
			}
		}
		settle()
		for _, then := range kept {
			for digit := '0'; digit <= '9'; digit++ {
				want := maps.Collect(then.All())
				maps.DeleteFunc(want, func(_ stream.Key, n int) bool { return !slices.Contains(digits(n), digit) })
				if got := maps.Collect(byDigit.Lookup(then, digit)); !maps.Equal(got, want) {
					t.Fatalf("at %s, %c finds %v, want %v", then.Cursor(""), digit, got, want)
				}
			}
		}
	})
}

func TestEverySnapshotKeepsItsObjectsWhileTheStoreGrowsAndShrinks(t *testing.T) {
	s, send := scripted(t)
	byDigit, byState := store.NewIndex(s, digits), store.NewIndex(s, func(n int) []int { return []int{n} })
	random, truth := rand.New(rand.NewPCG(7, 8)), map[stream.Key]int{}
	kept := map[*store.Snapshot[int]]map[stream.Key]int{}
	for step := range 12_000 {
		key := stream.Key{Namespace: strconv.Itoa(random.IntN(3)), Name: strings.Repeat("n", 46) + strconv.Itoa(random.IntN(500))}
		ev := stream.Event[int]{Type: stream.Added, Key: key, Object: random.IntN(2000)}
		truth[key] = ev.Object
		if step >= 3000 && step < 11_000 && random.IntN(30) > 0 {
			ev.Type = stream.Deleted
			delete(truth, key)
		}
		send(ev)
		if step%1000 < 3 {
			kept[s.Snapshot()] = maps.Clone(truth)
		}
	}
	for then, want := range kept {
		var keys []stream.Key
		for key, state := range then.All() {
			keys = append(keys, key)
			got, ok := then.Get(key)
			if _, indexed := maps.Collect(byState.Lookup(then, state))[key]; !ok || !indexed || got != state || want[key] != state {
				t.Fatalf("%v is %d in All and %d in Get, want %d; indexed: %v", key, state, got, want[key], indexed)
			}
		}
		if !slices.Equal(keys, slices.SortedFunc(maps.Keys(want), stream.Key.Compare)) || then.Len() != len(want) {
			t.Fatalf("a snapshot has %d keys, want %d in order", len(keys), len(want))
		}
		maps.DeleteFunc(want, func(_ stream.Key, n int) bool { return !slices.Contains(digits(n), '1') })
		keys = nil
		for key := range byDigit.Lookup(then, '1') {
			keys = append(keys, key)
		}
		if got := maps.Collect(byDigit.Lookup(then, '1')); !maps.Equal(got, want) || !slices.IsSortedFunc(keys, stream.Key.Compare) {
			t.Fatalf("the index finds %d objects, want %d in order", len(got), len(want))
		}
	}
}

// scripted returns a synced store, and a function that gives it events and waits until it shows them.
func scripted(tb testing.TB) (*store.Store[int], func(...stream.Event[int])) {
	s, events := new(store.Store[int]), make(chan stream.Event[int])
	tracked := s.Track(eventtest.Script(events)).Start(tb.Context())
	tb.Cleanup(tracked.Close)
	send := func(batch ...stream.Event[int]) {
		for _, ev := range batch {
			events <- ev
		}
		for range batch {
			<-tracked.Events()
		}
	}
	send(synced)
	return s, send
}

func TestAnIndexFunctionSeesTheKeyAndSoKeepsOriginsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var objects memory.Collection[int]
		objects.Put("prod", "a", 7)
		both := stream.Merge(map[string]stream.Pipeline[int]{"east": eventtest.Of(objects.Backend(nil)), "west": eventtest.Of(objects.Backend(nil))})
		s := run(t, both)
		byOwner := store.NewKeyedIndex(s, func(key stream.Key, owner int) []stream.Key { return []stream.Key{key.WithName(strconv.Itoa(owner))} })
		settle()
		wantObjects(t, byOwner.Lookup(s.Snapshot(), stream.Key{Origin: "west", Namespace: "prod", Name: "7"}), "west:prod/a=7")
	})
}
