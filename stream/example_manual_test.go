package stream_test

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

func ExampleDistinct() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	running := stream.Filter(kubestream.Pipeline(replicas.Backend(nil)), func(n int) bool { return n > 0 })
	s := stream.Distinct(running, func(old, current int) bool { return old/10 == current/10 }).Start(context.Background())
	defer s.Close()
	show(s, 2)
	replicas.Put("prod", "web", 4) // the same tens, so no event
	replicas.Put("prod", "web", 0) // the same tens too, but the filter has seen it first
	show(s, 1)
	// Output:
	// added prod/web 3
	// synced (listed)
	// deleted prod/web (filtered) 3
}

func ExampleView() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)
	replicas.Put("prod", "api", 2)

	var view stream.View[int]
	for ev := range kubestream.Pipeline(replicas.Backend(nil)).Start(context.Background()).All() {
		view.Apply(ev)
		if view.Settled() && view.Health().OK() {
			break
		}
	}
	for key, n := range view.All() {
		fmt.Println(key, n)
	}
	// Output:
	// prod/api 2
	// prod/web 3
}

// The functions below are those of docs/stages.md.
var _ = []any{printReadyPods, readyAddressChanges, sharePods}

func printReadyPods(ctx context.Context, cfg *rest.Config) error {
	var view stream.View[pod.Summary]
	for ev, err := range kubestream.ReadyPods(ctx, cfg, kube.Query{}).All() {
		if err != nil {
			return err
		}
		view.Apply(ev)
		if view.Settled() {
			fmt.Println(view.Len(), "pods are ready; healthy:", ev.Health.OK())
		}
	}
	return nil
}

func readyAddressChanges(cfg *rest.Config) stream.Pipeline[pod.Summary] {
	all := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}))
	ready := stream.Filter(all, pod.IsReady)
	return stream.Distinct(ready, func(old, current pod.Summary) bool { return slices.Equal(old.IPs, current.IPs) })
}

func sharePods(ctx context.Context, cfg *rest.Config) (all, ready *stream.Stream[pod.Summary]) {
	shared := new(stream.Broadcast[pod.Summary])
	// The subscribers end with the error of Run, so it need not be handled here.
	go func() { _ = shared.Run(ctx, kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}))) }()
	return shared.Subscribe().Start(ctx), pod.Ready(shared.Subscribe()).Start(ctx)
}
