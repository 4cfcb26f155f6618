package stream_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func added(name, uid string, state int) stream.Event[int] {
	return stream.Event[int]{Type: stream.Added, Continues: true, Key: stream.Key{Name: name}, UID: uid, Object: state, Cursor: "1"}
}

func viewOf(events ...stream.Event[int]) *stream.View[int] {
	view := new(stream.View[int])
	for _, ev := range events {
		view.Apply(ev)
	}
	return view
}

func lines(events []stream.Event[int]) (text []string) {
	for _, ev := range events {
		text = append(text, eventtest.Line(ev))
	}
	return text
}

func TestAViewFoldsEventsAndItsCloneStaysAsItWas(t *testing.T) {
	view := viewOf(added("b", "u", 2), added("a", "v", 1))
	if view.Settled() || view.Health().Synced {
		t.Error("a view inside its first batch is settled or synced")
	}
	view.Apply(synced)
	before := view.Clone()
	view.Apply(stream.Event[int]{Type: stream.Deleted, Key: stream.Key{Name: "b"}, Cursor: "2"})
	view.Apply(stream.Event[int]{Type: stream.Skipped, Key: stream.Key{Name: "a"}})

	describe := func(v *stream.View[int]) string {
		text := fmt.Sprint(v.Len(), " at ", v.Cursor(""), " ", v.Settled() && v.Health().OK())
		for key, state := range v.All() {
			text += fmt.Sprint(" ", key, "/", v.UID(key), "=", state)
		}
		return text
	}
	if got := describe(view) + "; " + describe(before); got != "1 at 2 true a/v=1; 2 at 1 true a/v=1 b/u=2" {
		t.Error(got)
	}
	view.Apply(stream.Event[int]{Type: stream.Progress, Cause: stream.Detached, Cursor: "2"})
	if view.Cursor("") != "" {
		t.Error("an origin that has left still has a cursor")
	}
}

func TestDiffLeadsFromOneViewToAnother(t *testing.T) {
	before := viewOf(added("changed", "u", 1), added("gone", "u", 1), added("reborn", "u", 1), added("same", "u", 1))
	after := viewOf(added("changed", "u", 3), added("new", "u", 1), added("reborn", "v", 1), added("same", "u", 1))
	want := []string{"deleted gone (missed) +", "deleted reborn (replaced) +", "modified changed +", "added new +", "added reborn +"}
	if got := before.Diff(after, nil); !slices.Equal(lines(got), want) || got[2].Old != 1 || got[2].Object != 3 || got[0].Final != 1 || got[0].Cursor != "1" {
		t.Errorf("got %+v", got)
	}
	if got := before.Diff(after, func(a, b int) bool { return a%2 == b%2 }); len(got) != len(want)-1 {
		t.Errorf("with its own comparison, got %q", lines(got))
	}
}

func TestSortBatchOrdersAnyShuffleAndKeepsTheOrderOfMarkers(t *testing.T) {
	want := []string{"deleted a +", "deleted b +", "modified a +", "modified b +", "added a +", "added b +", "skipped a +", "skipped b +", "stale +", "synced"}
	rng := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		events := []stream.Event[int]{{Type: stream.Stale}, {Type: stream.Synced}}
		for kind := stream.Added; kind <= stream.Skipped; kind++ {
			for _, name := range []string{"a", "b"} {
				events = slices.Insert(events, rng.IntN(len(events)+1), stream.Event[int]{Type: kind, Key: stream.Key{Name: name}})
			}
		}
		stream.SortBatch(events)
		if !slices.Equal(lines(events), want) {
			t.Fatalf("got %q", lines(events))
		}
	}
}

func TestAKeyMadeFromAnotherKeepsItsOrigin(t *testing.T) {
	key := stream.Key{Origin: "east", Namespace: "prod", Name: "web-0"}
	if got := fmt.Sprint(key.WithName("web"), key.WithNamespace("").WithName("node-1")); got != "east:prod/web east:node-1" {
		t.Error(got)
	}
}
