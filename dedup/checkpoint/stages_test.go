package checkpoint_test

import (
	"context"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

func TestAfterAMapEachStartListsAndGivesOnlyTheDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a", "b")
		p := changesOnly(func(c *checkpoint.Checkpoint[int]) stream.Pipeline[int] {
			return stream.Map(from(s)(c), func(n int) int { return 10 * n })
		})
		p.prime(t)
		s.Put("", "b", 3)
		if p.expect(t, "modified b +", "synced (listed)"); p.events[0].Old != 20 || p.events[0].Object != 30 {
			t.Errorf("got %+v", p.events[0])
		}
	})
}

func TestAUsersStageThatConvertsStatesAgainIsRefusedBeforeAnyEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a")
		p := changesOnly(func(c *checkpoint.Checkpoint[int]) stream.Pipeline[int] {
			return func(ctx context.Context, out chan<- stream.Event[int]) error {
				return from(s)(c).Each(ctx, func(ev stream.Event[int]) error {
					ev.Object *= 10
					return stream.Send(ctx, out, ev)
				})
			}
		})
		p.prime(t)
		if got, err := p.run(t); len(got) > 0 || err == nil || !strings.Contains(err.Error(), "stream.Map") {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

// afterUpgrade saves the state old, and restarts as a program whose state has the type New.
func afterUpgrade[Old, New any](t *testing.T, old Old, now New, want ...string) {
	t.Helper()
	before, after, storage := newServer[Old](), newServer[New](), new(shelf)
	before.Put("", "a", old)
	after.Put("", "a", now)
	(&program[Old]{storage: storage, recipe: from(before)}).prime(t)
	(&program[New]{storage: storage, recipe: from(after)}).expect(t, want...)
}

func TestAnyChangeOfTheTypesFieldsLeadsToAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listed := []string{"added a +", "progress", "modified a +", "synced (listed)"}
		afterUpgrade(t, struct{ A int }{1}, struct{ A, B int }{1, 2}, listed...)
		afterUpgrade(t, &struct{ A int }{1}, &struct{ A string }{"1"}, listed...)
		afterUpgrade(t, struct{ A map[int]int }{}, struct{ A map[string]int }{map[string]int{"x": 1}}, listed...)
		afterUpgrade(t, struct{ A *time.Time }{}, struct{ A *netip.Addr }{new(netip.IPv6Loopback())}, listed...)

		type state struct{ A int }
		old := state{1}
		{
			type state struct{ A []string }
			afterUpgrade(t, old, state{[]string{"1"}}, listed...)
		}
	})
}

func TestAnOlderFileWhoseQueryLacksTheNamespaceLeadsToAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := strings.ReplaceAll(string(bodyOf(must(os.ReadFile("testdata/version-1")))), `"server":"https://one","query":"pods in prod"`, `"query":"pods"`)
		east := newServer[record]()
		east.description.Server = ""
		p := &program[record]{
			storage: &shelf{data: seal(1, []byte(body))},
			opts:    checkpoint.Options[record]{Label: "ready"},
			recipe:  merged(map[string]source.Backend[record]{"east": east}),
		}
		if got := must(p.run(t)); got[len(got)-1] != "synced east: (listed)" {
			t.Errorf("got %q", got)
		}
	})
}
