package stream_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// fragile ends with the reason where p would go Stale.
func fragile[T any](p stream.Pipeline[T]) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		return p.Each(ctx, func(ev stream.Event[T]) error {
			if ev.Type == stream.Stale {
				return ev.Err
			}
			return stream.Send(ctx, out, ev)
		})
	}
}

func TestRestartKeepsTheViewAndSendsOnlyTheDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("same", "changed", "gone")
		objects.Fail(errForbidden)
		r := eventtest.Start(t, stream.Restart(fragile(p)))
		r.Expect("stale")
		r.Quiet()
		objects.Fail(nil)
		r.Expect("added changed +", "added gone +", "added same +", "synced (listed)")

		objects.Fail(errLost)
		if got := r.Expect("stale")[0]; !got.Health.Synced || !errors.Is(got.Health.Err, errLost) {
			t.Errorf("the health is %v", got.Health)
		}
		objects.Put("", "changed", 10)
		objects.Delete("", "gone")
		objects.Fail(nil)
		r.Expect("deleted gone (missed) +", "modified changed +", "synced (listed)")
		objects.Put("", "new", 1)
		r.Expect("added new")
	})
}

func TestAfterARestartABrokenMemberKeepsItsObjectsAndOneThatHasLeftDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memberList, memberListPipeline := server("broken", "fine", "left")
		broken, brokenPipeline := server("a", "b")
		_, other := server("a")
		r := eventtest.Start(t, stream.Restart(stream.MergeEach(fragile(memberListPipeline), func(key stream.Key) stream.Pipeline[int] {
			if key.Name == "broken" {
				return brokenPipeline
			}
			return other
		})))
		r.UntilOK()
		memberList.Fail(errLost)
		r.Expect("stale")
		memberList.Delete("", "left")
		broken.Fail(errForbidden)
		memberList.Fail(nil)
		r.Until(func(ev stream.Event[int]) bool { return !ev.Continues && ev.Health.Of("fine").OK() })
		wantView(t, r, map[string]int{"broken:a": 1, "broken:b": 2, "fine:a": 1})

		broken.Delete("", "b")
		time.AfterFunc(time.Minute, func() { broken.Fail(nil) })
		r.Expect("deleted broken:b (missed) +", "synced broken: (listed)")
	})
}

func TestAnObjectThatARestartCannotDecodeKeepsItsLastGoodState(t *testing.T) {
	type event = stream.Event[int]
	a, ok := stream.Key{Name: "a"}, synced.Health
	unskipped := event{Type: stream.Unskipped, Key: a, Continues: true}
	for name, c := range map[string]struct {
		then []event
		want []string
	}{
		"unchanged": {[]event{{Type: stream.Added, Key: a, UID: "1", Object: 1, Continues: true}, unskipped}, []string{"unskipped a +", "progress"}},
		"changed":   {[]event{{Type: stream.Added, Key: a, UID: "1", Object: 2, Continues: true}, unskipped}, []string{"modified a +", "unskipped a +", "progress"}},
		"gone":      {[]event{unskipped}, []string{"deleted a (missed) +", "unskipped a +", "progress"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				script := make(chan event, 10)
				r := eventtest.Start(t, stream.Restart(fragile(eventtest.Script(script))))
				script <- event{Type: stream.Added, Key: a, UID: "1", Object: 1, Continues: true}
				script <- synced
				r.UntilOK()
				script <- event{Type: stream.Stale, Err: errLost, Health: stream.Health{Synced: true, Err: errLost}}
				r.Expect("stale")
				script <- event{Type: stream.Skipped, Key: a, UID: "1", Err: errors.New("garbled"), Continues: true}
				script <- synced
				r.Expect("skipped a +", "synced (listed)")
				for _, ev := range append(c.then, event{Type: stream.Progress, Health: ok}) {
					script <- ev
				}
				r.Expect(c.want...)
			})
		})
	}
}
