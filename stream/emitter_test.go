package stream_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestAStageThatDropsEverythingStillHasItsMarkersAndItsCursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server("a")
		r := eventtest.Start(t, func(ctx context.Context, out chan<- stream.Event[int]) error {
			return p.Each(ctx, stream.NewEmitter(ctx, out).Drop)
		}, stream.Options{Progress: true})
		r.Expect("synced (listed)")
		cursor := objects.Put("", "a", 2)
		if got := r.Expect("progress")[0]; got.Cursor != cursor || !got.Health.OK() || r.Stats().Suppressed != 2 {
			t.Errorf("got %+v and %+v", got, r.Stats())
		}
	})
}

func TestSendBatchSortsAndClosesABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		// Each object gets a twin, and the stage does nothing about order or batches.
		twins := func(ctx context.Context, out chan<- stream.Event[int]) error {
			to := stream.NewEmitter(ctx, out)
			return p.Batches(ctx, func(batch []stream.Event[int]) error {
				for _, ev := range batch {
					if ev.Type.IsChange() {
						ev.Key.Name += "-twin"
						batch = append(batch, ev)
					}
				}
				return to.SendBatch(batch)
			})
		}
		r := eventtest.Start(t, sourcetest.Check(twins))
		r.Expect("synced (listed)")
		objects.Put("", "a", 1)
		r.Expect("added a +", "added a-twin +", "progress")
		inGap(objects, func() {
			objects.Delete("", "a")
			objects.Put("", "b", 1)
		})
		r.Expect("stale", "deleted a (missed) +", "deleted a-twin (missed) +", "added b +", "added b-twin +", "synced (listed)")
	})
}
