package stream_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestFilterAnnouncesAndWithdrawsAsAnObjectPassesAndFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		r := eventtest.Start(t, stream.Filter(p, positive))
		r.Expect("synced (listed)")
		for _, state := range []int{-1, -2, 3, 4, -5} {
			objects.Put("", "a", state)
		}
		objects.Delete("", "a")
		got := r.Expect("added a", "modified a", "deleted a (filtered)")
		if added, deleted := got[0], got[2]; added.Object != 3 || added.Old != 0 || deleted.Object != 4 || deleted.Final != -5 || deleted.Old != 0 {
			t.Errorf("got %+v", got)
		}
		r.Quiet()
	})
}

func TestAFilterThatChangesItsMindKeepsTheHistoryValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		var accept atomic.Bool
		r := eventtest.Start(t, stream.Filter(p, func(int) bool { return accept.Load() }))
		r.Expect("synced (listed)")
		for state, verdict := range []bool{false, true, false, true} {
			accept.Store(verdict)
			objects.Put("", "a", state)
			if verdict {
				r.Expect("added a")
			} else if state > 0 {
				r.Expect("deleted a (filtered)")
			}
			synctest.Wait()
		}
		accept.Store(false)
		objects.Delete("", "a")
		r.Expect("deleted a (removed)")
		r.Quiet()
	})
}

func TestFilterJudgesADeleteByTheStateThatWasAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int], 10)
		r := eventtest.Start(t, stream.Filter(eventtest.Script(events), positive))
		events <- synced
		for name, state := range map[string]int{"announced": 1, "hidden": -1} {
			events <- stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: name}, Object: state}
			events <- stream.Event[int]{Type: stream.Deleted, Cause: stream.Removed, Key: stream.Key{Name: name}, Object: state, Final: -state}
		}
		r.Expect("synced (listed)", "added announced", "deleted announced (removed)")
		r.Quiet()
	})
}

func TestFilterKeepsDeletesFirstWithinABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a", "b", "c", "d", "e")
		objects.Put("", "a", -1)
		r := eventtest.Start(t, stream.Filter(p, positive))
		r.UntilOK()
		inGap(objects, func() {
			objects.Put("", "a", 1)
			objects.Put("", "b", 20)
			objects.Put("", "c", -3)
			objects.Delete("", "d")
			objects.Put("", "e", -5)
			objects.Put("", "f", 6)
		})
		r.Expect("stale", "deleted d (missed) +", "deleted c (filtered) +", "deleted e (filtered) +",
			"modified b +", "added a +", "added f +", "synced (listed)")
	})
}

func TestFilterKeepsTheMarkerOfABatchThatItEmpties(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a", "b")
		r := eventtest.Start(t, stream.Filter(p, func(int) bool { return false }), stream.Options{Progress: true})
		r.Expect("synced (listed)")
		cursor := objects.Put("", "a", 7)
		if got := r.Expect("progress")[0]; got.Cursor != cursor || !got.Health.OK() {
			t.Errorf("got %+v, want the cursor %s and good health", got, cursor)
		}
	})
}

func TestMapConvertsEveryStateAndDropsEqualResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, stream.Map(p, func(n int) string { return fmt.Sprint(n/10, " tens") }), stream.Options{Progress: true})
		r.Expect("added a +", "synced (listed)")
		objects.Put("", "a", 2)
		objects.Put("", "a", 12)
		objects.Delete("", "a")
		got := r.Expect("progress", "modified a", "deleted a (removed)")
		if got[1].Old != "0 tens" || got[1].Object != "1 tens" || got[2].Object != "1 tens" || got[2].Final != "1 tens" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestMapComparesResultsByValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		results := map[int][]string{1: nil, 2: {}, 3: {"x"}, 4: {"x"}}
		r := eventtest.Start(t, stream.Map(p, func(n int) []string { return results[n] }))
		r.UntilOK()
		for state := 2; state <= 4; state++ {
			objects.Put("", "a", state)
		}
		r.Expect("modified a")
		r.Quiet()
	})
}

func TestFilterAndMapPassOnEventsWithoutAStateAndNeverJudgeThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[*int], 10)
		events <- stream.Event[*int]{Type: stream.Synced, Cause: stream.Listed, Health: synced.Health}
		events <- stream.Event[*int]{Type: stream.Skipped, Key: stream.Key{Name: "a"}, Err: errFatal}
		events <- stream.Event[*int]{Type: stream.Stale, Err: errLost, Health: stream.Health{Synced: true, Err: errLost}}
		filtered := stream.Filter(eventtest.Script(events), func(n *int) bool { return *n > 0 })
		r := eventtest.Start(t, stream.Map(filtered, func(n *int) int { return *n }))
		if got := r.Expect("synced (listed)", "skipped a", "stale"); !errors.Is(got[1].Err, errFatal) || !errors.Is(got[2].Err, errLost) {
			t.Errorf("got %+v", got)
		}
	})
}
