package checkpoint_test

import (
	"context"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// through is a recipe whose stage converts the source's states.
func through[A, B any](b source.Backend[A], stage func(stream.Pipeline[A]) stream.Pipeline[B]) recipe[B] {
	return func(c *checkpoint.Checkpoint[B]) stream.Pipeline[B] {
		return stage(kubestream.Pipeline(b, kubestream.Options[A]{Checkpoint: c}))
	}
}

func wantLists[T any](t *testing.T, s *server[T], want int32) {
	t.Helper()
	if got := s.lists.Load(); got != want {
		t.Errorf("there were %d lists, want %d", got, want)
	}
}

func TestAMapResumesWithoutAListEvenIfItsFunctionHasChanged(t *testing.T) {
	for _, storage := range []checkpoint.Storage{new(shelf), checkpoint.File(filepath.Join(t.TempDir(), "state"))} {
		synctest.Test(t, func(t *testing.T) {
			s, base := numbers("a", "b"), 10
			p := changesOnly(through(s, func(in stream.Pipeline[int]) stream.Pipeline[string] {
				return stream.Map(in, func(n int) string { return strconv.FormatInt(int64(n), base) })
			}))
			p.storage = storage
			p.prime(t)
			s.Put("", "b", 3)
			p.expect(t, "modified b", "synced (resumed)")
			base = 2
			if p.expect(t, "modified b +", "progress", "synced (resumed)"); p.events[0].Old != "3" || p.events[0].Object != "11" {
				t.Errorf("got %+v", p.events[0])
			}
			p.expect(t, "synced (resumed)")
			wantLists(t, s, 1)
		})
	}
}

func TestAUsersStageThatConvertsStatesResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a")
		p := changesOnly(through(s, func(in stream.Pipeline[int]) stream.Pipeline[int] {
			return func(ctx context.Context, out chan<- stream.Event[int]) error {
				to := stream.NewEmitter(ctx, out)
				return in.Each(ctx, func(ev stream.Event[int]) error {
					ev.Object *= 10
					return to.Send(ev)
				})
			}
		}))
		p.prime(t)
		p.expect(t, "synced (resumed)")
		wantLists(t, s, 1)
	})
}

func TestLingerResumesWithoutAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a", "b")
		p := changesOnly(through(s, func(in stream.Pipeline[int]) stream.Pipeline[stream.Lingering[int]] {
			return stream.Linger(in, time.Minute)
		}))
		p.prime(t)
		s.Delete("", "b")
		p.expect(t, "modified b", "synced (resumed)", "deleted b (removed)")
		wantLists(t, s, 1)
	})
}

// The member list syncs before the inputs do. Its Synced has no origin, like the addresses, and must not count as theirs.
func TestTheAddressesOfAMergeResumeWithoutAListAndWithoutAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, memberList := newServer[pod.Summary](), numbers("east")
		s.Put("", "a", pod.Summary{IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Ready: true, Serving: true})
		p := changesOnly(func(c *checkpoint.Checkpoint[netip.AddrPort]) stream.Pipeline[netip.AddrPort] {
			return address.OfPods(stream.MergeEach(kubestream.Pipeline(memberList), func(key stream.Key) stream.Pipeline[pod.Summary] {
				if key.Name == "broken" {
					return func(context.Context, chan<- stream.Event[pod.Summary]) error { return errLost }
				}
				return kubestream.Pipeline(s, kubestream.Options[pod.Summary]{Checkpoint: c})
			}), "80")
		})
		p.expect(t, "synced (listed)", "added 192.0.2.1:80 +", "synced east: (listed)")
		p.expect(t, "synced (listed)", "synced east: (resumed)")
		wantLists(t, s, 1)

		memberList.Put("", "broken", 0)
		s.Delete("", "a")
		if got := must.Get(p.run(t)); !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, "deleted 192.0.2.1:80") }) {
			t.Errorf("beside an input that never syncs, the reader gets only %q", got)
		}
	})
}

// The source is then far ahead of the reader, and must not keep every change for it.
func TestAReaderThatIsFarBehindACoalesceResumesToTheRightView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a")
		p := changesOnly(through(s, func(in stream.Pipeline[int]) stream.Pipeline[int] {
			return stream.Coalesce(in, stream.CoalesceOptions{Debounce: time.Hour})
		}))
		time.AfterFunc(time.Minute, func() {
			for i := range 12_000 {
				if s.Put("", "a", i); i%100 == 0 {
					synctest.Wait()
				}
			}
		})
		p.expect(t, "added a +", "synced (listed)")
		p.recipe = from(s)
		p.prime(t)
		var view stream.View[int]
		for _, ev := range p.events {
			view.Apply(ev)
		}
		if a, _ := view.Get(stream.Key{Name: "a"}); a != 11_999 {
			t.Errorf("a is %d", a)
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
