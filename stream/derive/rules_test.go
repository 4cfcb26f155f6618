package derive_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

var errForbidden = &source.Error{Class: source.Refused, Err: errors.New("forbidden")}

func TestAChangeCallsOnlyTheResultsThatReadIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, plain, indexed := newObjects("a=x", "b=y", "c=x"), newObjects("x=1"), newObjects()
		objects, index := plain.input(), byValue(indexed.input())
		var called []string
		r := eventtest.Start(t, derive.Map(main.input(), func(c *derive.Context, k stream.Key, name string) (string, bool) {
			called = append(called, k.Name)
			return text(objects.Get(c, key(name))) + " " + names(index.Lookup(c, k)), true
		}))
		step := func(change func(), wantCalls string, wantEvents ...string) {
			t.Helper()
			synctest.Wait()
			called = nil
			change()
			r.Expect(wantEvents...)
			synctest.Wait()
			slices.Sort(called)
			if strings.Join(called, " ") != wantCalls {
				t.Fatalf("the function was called for %q, want %q", called, wantCalls)
			}
		}
		r.Expect("added a +", "added b +", "added c +", "synced (listed)")

		step(func() { plain.put("x=2") }, "a c", "modified a +", "modified c +", "progress")
		step(func() { plain.put("z=1") }, "")
		step(func() { plain.put("y=1") }, "b", "modified b")   // it was absent
		step(func() { indexed.put("m=a") }, "a", "modified a") // the lookup was empty
		step(func() { indexed.put("m=a,nobody") }, "a")        // an equal result
		step(func() { indexed.put("m=b,b") }, "a b", "modified a +", "modified b +", "progress")
		step(func() { main.put("c=y") }, "c", "modified c")
		step(func() { plain.Delete("", "x") }, "a", "modified a") // c no longer reads it
		step(func() { main.Delete("", "a") }, "", "deleted a (removed)")
		step(func() { plain.put("x=3") }, "")
		r.Quiet()
		if plain.starts("") != 1 || r.Stats().Suppressed != 1 {
			t.Errorf("the input ran %d times and %d changes were suppressed, want 1 and 1", plain.starts(""), r.Stats().Suppressed)
		}
	})
}

func TestAnInputThatTwoJoinsReadRunsOnceAndIsSeenAtOneMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, shared := newObjects("a=x"), newObjects("x=1")
		in := shared.input()
		inner := derive.From(resolve(main.input(), in))
		r := eventtest.Start(t, derive.Map(in, func(c *derive.Context, _ stream.Key, direct string) (string, bool) {
			return direct + " " + text(inner.Get(c, key("a"))), true
		}))
		r.Expect("added x +", "synced (listed)")
		for _, value := range []string{"2", "3", "4"} {
			shared.put("x=" + value)
			r.Expect("modified x")
			expectValue(t, r, "x", value+" "+value)
		}
		if n := shared.starts(""); n != 1 {
			t.Errorf("the input ran %d times", n)
		}
	})
}

func TestTheFirstSyncedWaitsForEveryInputThatIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, slow := newObjects("a=x", "b=y"), newObjects("x=1")
		release := slow.delay()
		r := eventtest.Start(t, resolve(main.input(), slow.input()))
		r.Quiet()
		release()
		r.Expect("added a +", "added b +", "synced (listed)")
		expectValue(t, r, "a", "1")
		expectValue(t, r, "b", "error: not found")
	})
}

func TestAHeldResultKeepsItsStateItsWatchAndTheCursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, secrets := newObjects("a=old", "b=other"), newObjects("old=1", "new=2", "other=3")
		r := eventtest.Start(t, resolve(main.input(), derive.OnDemand(secrets.open)))
		listedAt := r.Expect("added a +", "added b +", "synced (listed)")[2].Cursor

		release := secrets.delay()
		writtenAt := main.put("a=new")
		r.Quiet()
		secrets.expectWatched(t, "new", "old", "other")
		secrets.put("other=4")
		if ev := r.Expect("modified b")[0]; ev.Cursor != listedAt {
			t.Errorf("the cursor is %s while a is held back, want %s", ev.Cursor, listedAt)
		}
		release()
		if ev := r.Expect("modified a")[0]; ev.Old != "1" || ev.Object != "2" || ev.Cursor != writtenAt {
			t.Errorf("a went from %q to %q at %s", ev.Old, ev.Object, ev.Cursor)
		}
		secrets.expectWatched(t, "new", "other")
	})
}

func TestAResetComesWithTheCursorThatItExplains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events, secrets := make(chan event, 10), newObjects("x=1")
		release := secrets.delay()
		r := eventtest.Start(t, resolve(derive.From(eventtest.Script(events)), derive.OnDemand(secrets.open)))
		events <- event{Type: stream.Synced, Cause: stream.Listed, Cursor: "50", Health: healthy}
		r.Expect("synced (listed)")
		events <- event{Type: stream.Added, Key: key("a"), Object: "x", Cursor: "7", Continues: true}
		events <- event{Type: stream.Synced, Cause: stream.Reset, Cursor: "7", Health: healthy}
		r.Quiet()
		release()
		if ev := r.Expect("added a +", "synced (reset)")[1]; ev.Cursor != "7" {
			t.Errorf("the cursor is %q", ev.Cursor)
		}
	})
}

func TestANewInputOfAMergeIsNotTakenForEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, memberList, parts := newObjects(), newObjects(), newObjects("m=a")
		index := byValue(derive.From(stream.MergeEach(memberList.open(stream.Key{}), parts.open)))
		main.put("first=")
		r := eventtest.Start(t, derive.Map(main.input(), func(c *derive.Context, k stream.Key, _ string) (string, bool) {
			return names(index.Lookup(c, k)), true
		}))
		r.UntilOK()
		release := parts.delay()
		memberList.put("team=")
		if ev := r.Expect("progress")[0]; ev.Health.Synced {
			t.Error("the join is synced while an input is not")
		}
		main.put("a=")
		r.Quiet()
		release()
		r.Expect("added a +", "progress")
		expectValue(t, r, "a", "team:m")
	})
}

func TestAnOnDemandFailureBeforeTheFirstListStaysLocal(t *testing.T) {
	// The first ends the pipeline. The second makes it Stale, as KeepTrying does for a 403.
	for _, failure := range []error{errForbidden, errDown} {
		synctest.Test(t, func(t *testing.T) {
			main, good, bad := newObjects("a=good", "b=bad"), newObjects("good=1"), newObjects("bad=2")
			bad.Fail(failure)
			r := eventtest.Start(t, resolve(main.input(), derive.OnDemand(func(k stream.Key) stream.Pipeline[string] {
				return map[string]*objects{"good": good, "bad": bad}[k.Name].open(k)
			})))
			if ev := r.Expect("added a +", "added b +", "synced (listed)")[2]; !ev.Health.OK() {
				t.Errorf("the health is %v", ev.Health)
			}
			if !strings.Contains(r.View["b"], failure.Error()) {
				t.Errorf("b is %q", r.View["b"])
			}
			good.put("good=3")
			r.Expect("modified a")
			r.Quiet()
			bad.Fail(nil)
			r.Expect("modified b")
			expectValue(t, r, "b", "2")
		})
	}
}

func TestAStaleWatchShowsInTheHealthUntilItRecoversOrIsNotRead(t *testing.T) {
	fatal := &source.Error{Class: source.Fatal, Err: errDown}
	for _, failure := range []error{errForbidden, fatal} {
		synctest.Test(t, func(t *testing.T) {
			main, secrets := newObjects("a=x"), newObjects("x=1")
			// The fatal error ends the pipeline. Its class is taken off, or it would end the join too.
			open := func(key stream.Key) stream.Pipeline[string] {
				return func(ctx context.Context, out chan<- event) error {
					_ = secrets.open(key)(ctx, out)
					return errDown
				}
			}
			r := eventtest.Start(t, resolve(main.input(), derive.OnDemand(open)))
			r.UntilOK()
			secrets.Fail(failure)
			if ev := r.Expect("stale")[0]; !errors.Is(ev.Err, errors.Unwrap(failure)) {
				t.Errorf("the reason is %v", ev.Err)
			}
			secrets.Delete("", "x")
			secrets.Fail(nil)
			r.UntilOK()
			expectValue(t, r, "a", "error: not found")

			secrets.Fail(failure)
			r.Expect("stale")
			main.Delete("", "a")
			r.Expect("deleted a (removed)", "synced (resumed)")
			secrets.expectWatched(t)
		})
	}
}

func TestAnInputThatIsRefusedEndsOnlyAJoinThatHasNotSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, other := newObjects(), newObjects("x=1")
		other.Fail(errForbidden)
		join := resolve(main.input(), other.input())
		r := eventtest.Start(t, join)
		r.Expect("synced (listed)")
		main.put("a=x")
		r.Expect("stale")
		if err := eventtest.Start(t, join).End(); !errors.Is(err, errForbidden) {
			t.Errorf("the second run ended with %v", err)
		}
		other.Fail(nil)
		r.Expect("added a +", "synced (resumed)")
	})
}

func TestAKeyIsWatchedOnceAndOnlyWhileItIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main, secrets := newObjects("a=x", "b=x", "unnamed="), newObjects("x=1")
		r := eventtest.Start(t, resolve(main.input(), derive.OnDemand(secrets.open)))
		r.UntilOK()
		expectValue(t, r, "unnamed", "error: not found")
		secrets.expectWatched(t, "x")

		// In one list, the readers of x go and another one comes.
		main.Fail(errDown)
		r.Expect("stale")
		main.Delete("", "a")
		main.Delete("", "b")
		main.put("c=x")
		main.Compact()
		main.Fail(nil)
		r.Expect("deleted a (missed) +", "deleted b (missed) +", "added c +", "synced (listed)")
		main.Delete("", "c")
		r.Expect("deleted c (removed)")
		secrets.expectWatched(t)
		if secrets.starts("x") != 1 || secrets.starts("") != 0 {
			t.Errorf("x was opened %d times, and the empty name %d times", secrets.starts("x"), secrets.starts(""))
		}
	})
}

func TestMapKeepsTheUIDAndWithdrawsWhatItNoLongerMakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main := newObjects("a=1")
		r := eventtest.Start(t, derive.Map(main.input(), func(_ *derive.Context, _ stream.Key, v string) (string, bool) { return v, v != "" }))
		r.UntilOK()
		main.Fail(errDown)
		r.Expect("stale")
		main.Delete("", "a")
		main.put("a=1")
		main.Compact()
		main.Fail(nil)
		r.Expect("deleted a (replaced) +", "added a +", "synced (listed)")
		main.put("a=")
		r.Expect("deleted a (filtered)")
	})
}

func TestTheFirstKeyOwnsAResultThatSeveralObjectsProduce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		main := newObjects("b=x,y", "c=x")
		r := eventtest.Start(t, derive.FlatMap(main.input(), func(_ *derive.Context, k stream.Key, hosts string) map[stream.Key]string {
			results := map[stream.Key]string{}
			for host := range strings.SplitSeq(hosts, ",") {
				results[key(host)] = k.Name
			}
			return results
		}))
		r.Expect("added x +", "added y +", "synced (listed)")
		expectValue(t, r, "x", "b")
		main.put("a=x")
		r.Expect("modified x")
		expectValue(t, r, "x", "a")
		main.Delete("", "b")
		r.Expect("deleted y (removed)")
		main.put("a=z,")
		r.Expect("modified x +", "added z +", "skipped a +", "progress")
		expectValue(t, r, "x", "c")
	})
}

func TestAGroupExistsWhileItHasMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := newObjects("b=n1", "a=n1", "pending=")
		r := eventtest.Start(t, derive.Group(byValue(pods.input()), func(_ *derive.Context, _ stream.Key, members iter.Seq2[stream.Key, string]) (string, bool) {
			return names(members), true
		}))
		r.Expect("added n1 +", "synced (listed)")
		expectValue(t, r, "n1", "a b")
		pods.put("a=n2")
		r.Expect("modified n1 +", "added n2 +", "progress")
		pods.Delete("", "b")
		r.Expect("deleted n1 (removed)")
		pods.put("pending=n1")
		r.Expect("added n1")
	})
}
