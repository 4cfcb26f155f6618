package model_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

// A side stream is one that a user starts inside a stage or a backend, with the context that was given
// there. Whatever audits, checkpoints and merges are around it, it must behave as it would alone.

var errSideForbidden = &source.Error{Class: source.Refused, Err: errors.New("the side stream is forbidden")}

// sideStream has one object. It ends with Distinct, which an audit would refuse in its own input.
func sideStream(failure error) stream.Pipeline[int] {
	var settings memory.Collection[int]
	settings.Put("", "a", 1)
	settings.Fail(failure)
	return stream.Distinct(kubestream.Pipeline(settings.Backend(nil)), func(a, b int) bool { return a == b })
}

// withSideStreams is a user's stage. It first reads a side stream that is forbidden, and then follows another beside its input.
func (h *history) withSideStreams(p pipeline) pipeline {
	return func(ctx context.Context, out chan<- event) error {
		if _, err := store.Start(ctx, sideStream(errSideForbidden)); !errors.Is(err, errSideForbidden) && ctx.Err() == nil {
			h.fail(fmt.Errorf("a forbidden side stream has ended with %w", err))
		}

		var following sync.WaitGroup
		defer following.Wait()
		side := sideStream(nil).Start(ctx)
		defer side.Close()
		following.Go(func() {
			want := []stream.Type{stream.Added, stream.Synced}
			for ev := range side.Events() {
				if len(want) == 0 || ev.Type != want[0] {
					h.fail(fmt.Errorf("a side stream got %v (%w)", ev, ev.Err))
					return
				}
				want = want[1:]
			}
			if err := side.Err(); err != nil && ctx.Err() == nil {
				h.fail(fmt.Errorf("a side stream has ended with %w", err))
			}
		})
		return p(ctx, out)
	}
}

// A consultingBackend reads a side stream before each watch.
type consultingBackend struct {
	source.Backend[pod.Summary]
	history *history
}

func (b consultingBackend) Describe() source.Description {
	return b.Backend.(source.Describer).Describe()
}

func (b consultingBackend) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[pod.Summary], error) {
	var view stream.View[int]
	err := sideStream(nil).Each(ctx, func(ev stream.Event[int]) error {
		view.Apply(ev)
		if ev.Type.IsMarker() {
			return io.EOF
		}
		return nil
	})
	if ctx.Err() == nil && (!view.Health().OK() || view.Len() != 1) {
		b.history.fail(fmt.Errorf("a backend's side stream has %d objects, is %v, and ended with %w", view.Len(), view.Health(), err))
	}
	return b.Backend.Watch(ctx, req)
}
