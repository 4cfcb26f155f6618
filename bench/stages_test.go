//go:build unix

package bench_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkStage feeds each stage through dedup, so a stage's own cost is its excess over "dedup".
func BenchmarkStage(b *testing.B) {
	type pods = stream.Pipeline[pod.Summary]
	for _, stage := range []struct {
		name string
		run  func(context.Context, pods) error
	}{
		{"dedup", drain[pod.Summary]},
		{"filter", func(ctx context.Context, p pods) error { return drain(ctx, pod.Ready(p)) }},
		{"map", func(ctx context.Context, p pods) error { return drain(ctx, stream.Map(p, pod.IsReady)) }},
		{"merge", func(ctx context.Context, p pods) error { return drain(ctx, stream.Merge(map[string]pods{"a": p})) }},
		{"coalesce", func(ctx context.Context, p pods) error {
			return drain(ctx, stream.Coalesce(p, stream.CoalesceOptions{}))
		}},
		{"address", func(ctx context.Context, p pods) error { return drain(ctx, address.OfPods(pod.Ready(p), "grpc")) }},
		{"broadcast", func(ctx context.Context, p pods) error { return new(stream.Broadcast[pod.Summary]).Run(ctx, p) }},
		{"store", func(ctx context.Context, p pods) error { return new(store.Store[pod.Summary]).Run(ctx, p) }},
	} {
		b.Run("stage="+stage.name, func(b *testing.B) {
			const events = 200_000
			report(b, nil, func() figures {
				feed := flips(events)
				return cost(b, events, func() { must.OK(b, stage.run(b.Context(), dedup.ByState(feed))) })
			})
		})
	}
}

func drain[T any](ctx context.Context, p stream.Pipeline[T]) error {
	return p.Each(ctx, func(stream.Event[T]) error { return nil })
}

// flips is a feed of n updates to a thousand pods, each of which changes readiness.
func flips(n int) source.Feed[pod.Summary] {
	items := make([]source.Item[pod.Summary], 1000)
	for i := range items {
		whole := workload.Pod(i, len(items), true, i)
		items[i] = source.Item[pod.Summary]{Op: source.Put, Name: whole.Name, Cursor: strconv.Itoa(i), Object: pod.Summarize(whole)}
	}
	return func(ctx context.Context, out chan<- source.Item[pod.Summary]) error {
		to := pipe.To(ctx, out)
		err := to.Send(ctx, &source.Item[pod.Summary]{Op: source.Watching})
		for i := 0; i < n && err == nil; i++ {
			item := items[i%len(items)]
			item.Object.Ready = i/len(items)%2 == 0
			err = to.Send(ctx, &item)
		}
		return err
	}
}
