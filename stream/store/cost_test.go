package store_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
)

var thirds = [][]int{{0}, {1}, {2}}

// filled returns an indexed store of that size, and a function that changes one object and waits for it.
func filled(tb testing.TB, size int) (s *store.Store[int], index *store.Index[int, int], change func()) {
	s, send := scripted(tb)
	index = store.NewIndex(s, func(n int) []int { return thirds[n%3] })
	keys, list := make([]stream.Key, size), make([]stream.Event[int], size)
	for i := range keys {
		keys[i].Name = strconv.Itoa(i)
		list[i] = stream.Event[int]{Type: stream.Added, Key: keys[i], Continues: true}
	}
	send(append(list, synced)...)
	n := 0
	return s, index, func() {
		n++
		send(stream.Event[int]{Type: stream.Modified, Key: keys[n*7919%size], Object: n})
	}
}

func allocated(work func()) (bytes, objects uint64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc, after.Mallocs - before.Mallocs
}

func TestAnEventAfterASnapshotCopiesOnlyALittleOfTheStore(t *testing.T) {
	bytesPerEvent := func(size int) uint64 {
		const events = 500
		s, _, change := filled(t, size)
		bytes, _ := allocated(func() {
			for range events {
				change()
				s.Snapshot()
			}
		})
		return bytes / events
	}
	if small, large := bytesPerEvent(100), bytesPerEvent(30_000); large > 3*small {
		t.Errorf("an event allocates %d bytes among 100 objects, and %d among 30,000", small, large)
	}
}

func TestAStoreThatNobodyReadsCopiesNothing(t *testing.T) {
	const size, events = 100, 10_000
	var s store.Store[int]
	store.NewIndex(&s, func(int) []int { return thirds[0] })
	_, objects := allocated(func() {
		_ = s.Run(t.Context(), func(ctx context.Context, out chan<- stream.Event[int]) error {
			for i := range events {
				ev := stream.Event[int]{Type: stream.Modified, Key: stream.Key{Name: strconv.Itoa(i % size)}, Cursor: strconv.Itoa(i % size), Object: i}
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if s.Snapshot().Len() != size || objects > events/10 {
		t.Errorf("%d events made %d allocations, and left %d objects", events, objects, s.Snapshot().Len())
	}
}

func TestLookupsAllocateNothing(t *testing.T) {
	if testing.CoverMode() != "" {
		t.Skip("coverage keeps iterators from being inlined")
	}
	s, index, _ := filled(t, 100)
	found := 0
	allocations := testing.AllocsPerRun(100, func() {
		now := s.Snapshot()
		if _, ok := now.Get(stream.Key{Name: "7"}); ok && now.Skipped(stream.Key{Name: "7"}) == nil && now.OriginHealth("").OK() {
			found++
		}
		for range index.Lookup(now, 0) {
			found++
		}
	})
	if allocations != 0 || found != 101*101 {
		t.Errorf("a round of lookups made %v allocations, and all of them found %d objects", allocations, found)
	}
}

func BenchmarkOneEvent(b *testing.B) {
	for _, size := range []int{100, 10_000, 1_000_000} {
		for _, read := range []bool{false, true} {
			b.Run(fmt.Sprint("objects=", size, "/snapshots=", read), func(b *testing.B) {
				s, _, change := filled(b, size)
				b.ReportAllocs()
				for b.Loop() {
					change()
					if read {
						s.Snapshot()
					}
				}
			})
		}
	}
}
