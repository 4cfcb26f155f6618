package dedup_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The race detector of Go 1.26 can crash if two goroutines of one bubble find a timer due at the same moment.
// A stream that began with such a timer would crash the tests of its users.
func TestManyStreamsStartTogetherInOneBubble(t *testing.T) {
	feed := func(ctx context.Context, out chan<- item) error {
		for _, next := range []item{begin, put("a", "1", ""), {Op: source.ListEnd}, watching} {
			if err := pipe.Send(ctx, out, next); err != nil {
				return err
			}
		}
		return nil
	}
	synctest.Test(t, func(t *testing.T) {
		var starters errgroup.Group
		for range 4 {
			starters.Go(func() error {
				for range 5000 {
					synced := false
					err := dedup.ByState(feed).Each(t.Context(), func(ev stream.Event[string]) error {
						synced = ev.Type == stream.Synced
						return nil
					})
					if err != nil || !synced {
						return fmt.Errorf("synced: %v, error: %w", synced, err)
					}
				}
				return nil
			})
		}
		must.OK(t, starters.Wait())
	})
}
