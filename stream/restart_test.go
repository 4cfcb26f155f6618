package stream_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestRestartKeepsTheViewAndSendsOnlyTheDifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("same", "changed", "gone")
		objects.Fail(errForbidden)
		r := eventtest.Start(t, stream.Restart(p))
		r.Expect("stale")
		r.Quiet()
		objects.Fail(nil)
		r.Expect("added changed +", "added gone +", "added same +", "synced (listed)")

		objects.Fail(errFatal)
		if got := r.Expect("stale")[0]; !got.Health.Synced || !errors.Is(got.Health.Err, errFatal) {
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
		roster, rosterPipeline := server("broken", "fine", "left")
		broken, brokenPipeline := server("a", "b")
		_, other := server("a")
		r := eventtest.Start(t, stream.Restart(stream.MergeEach(rosterPipeline, func(key stream.Key) stream.Pipeline[int] {
			if key.Name == "broken" {
				return brokenPipeline
			}
			return other
		})))
		r.UntilOK()
		roster.Fail(errFatal)
		r.Expect("stale")
		roster.Delete("", "left")
		broken.Fail(errForbidden)
		roster.Fail(nil)
		r.Until(func(ev stream.Event[int]) bool { return !ev.Continues && ev.Health.Of("fine").OK() })
		wantView(t, r, map[string]int{"broken:a": 1, "broken:b": 2, "fine:a": 1})

		broken.Delete("", "b")
		time.AfterFunc(time.Minute, func() { broken.Fail(nil) })
		r.Expect("deleted broken:b (missed) +", "synced broken: (listed)")
	})
}
