package stream_test

import (
	"errors"
	"maps"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func skipped(name string) stream.Event[int] {
	return stream.Event[int]{Type: stream.Skipped, Key: stream.Key{Name: name}, Err: errFatal}
}

func unskipped(name string) stream.Event[int] {
	return stream.Event[int]{Type: stream.Unskipped, Key: stream.Key{Name: name}}
}

func TestAViewHoldsASkippedKeyUntilItsSkipEnds(t *testing.T) {
	var view stream.View[int]
	a := stream.Key{Name: "a"}
	view.Apply(skipped("a"))
	view.Apply(stream.Event[int]{Type: stream.Added, Key: a}) // as the result of a join may be
	before := view.Clone()
	view.Apply(unskipped("a"))
	if all := maps.Collect(before.AllSkipped()); len(all) != 1 || !errors.Is(all[a], errFatal) || view.Skipped(a) != nil {
		t.Errorf("the skips were %v, and then the reason is %v", all, view.Skipped(a))
	}
}

func TestALateSubscriberHearsOfThePresentSkipsOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan stream.Event[int])
		shared := share(t, eventtest.Script(events))
		for _, ev := range []stream.Event[int]{synced, skipped("a"), skipped("b"), unskipped("b")} {
			events <- ev
		}
		settle()
		r := eventtest.Start(t, shared.Subscribe())
		r.Expect("skipped a +", "synced (listed)")
		events <- unskipped("a")
		r.Expect("unskipped a")
	})
}

func TestASlowReaderGetsTheNetSkipsHoweverManyThereAre(t *testing.T) {
	const many = 12_000
	for name, slow := range map[string]func(*testing.T, stream.Pipeline[int]) stream.Pipeline[int]{
		"coalesce": func(_ *testing.T, p stream.Pipeline[int]) stream.Pipeline[int] {
			return stream.Coalesce(p, stream.CoalesceOptions{})
		},
		"subscriber": func(t *testing.T, p stream.Pipeline[int]) stream.Pipeline[int] { return share(t, p).Subscribe() },
	} {
		synctest.Test(t, func(t *testing.T) {
			events := make(chan stream.Event[int])
			r := eventtest.Start(t, slow(t, eventtest.Script(events)))
			events <- synced
			r.UntilOK()
			events <- skipped("known")
			for i := range many {
				events <- skipped(strconv.Itoa(i))
				events <- skipped("gone-" + strconv.Itoa(i))
				events <- unskipped("gone-" + strconv.Itoa(i))
			}
			events <- unskipped("known")
			events <- stream.Event[int]{Type: stream.Stale, Err: errLost, Health: stream.Health{Synced: true, Err: errLost}}
			var view stream.View[int]
			got := r.Until(func(ev stream.Event[int]) bool { return ev.Type == stream.Stale })
			for _, ev := range got {
				view.Apply(ev)
			}
			if skips := len(maps.Collect(view.AllSkipped())); skips != many || len(got) > 2*many {
				t.Errorf("%s: %d events left %d keys skipped, want %d", name, len(got), skips, many)
			}
		})
	}
}
