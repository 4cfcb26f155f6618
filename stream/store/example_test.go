package store_test

import (
	"context"
	"fmt"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var cluster memory.Collection[pod.Summary]
	cluster.Put("prod", "web-0", pod.Summary{Node: "n1"})
	cluster.Put("prod", "web-1", pod.Summary{Node: "n2"})

	var pods store.Store[pod.Summary]
	byNode := store.NewIndex(&pods, func(p pod.Summary) []string { return []string{p.Node} })
	go func() { _ = pods.Run(ctx, kubestream.Pipeline(cluster.Backend(nil))) }() // its error also ends every wait

	now, err := pods.Until(ctx, func(now *store.Snapshot[pod.Summary]) bool { return now.Len() >= 2 })
	if err != nil {
		fmt.Println(err)
		return
	}
	for key := range byNode.Lookup(now, "n2") {
		fmt.Println(key)
	}
	// Output: prod/web-1
}

func ExampleStore_Snapshots() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var cluster memory.Collection[pod.Summary]
	cluster.Put("prod", "web-0", pod.Summary{Ready: true})

	var pool store.Store[pod.Summary]
	go func() { _ = pool.Run(ctx, pod.Ready(kubestream.Pipeline(cluster.Backend(nil)))) }()
	for now, err := range pool.Snapshots(ctx) {
		if err != nil {
			break
		}
		fmt.Println(now.Len(), "ready")
		if now.Len() == 2 {
			break
		}
		cluster.Put("prod", "web-1", pod.Summary{Ready: true})
	}
	// Output:
	// 1 ready
	// 2 ready
}

func ExampleStore_UntilSeen() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var (
		cluster  memory.Collection[int]
		replicas store.Store[int]
	)
	go func() { _ = replicas.Run(ctx, kubestream.Pipeline(cluster.Backend(nil))) }()

	version := cluster.Put("prod", "web", 3)
	if now, err := replicas.UntilSeen(ctx, "", version, kube.CompareCursors); err == nil {
		fmt.Println(now.Get(stream.Key{Namespace: "prod", Name: "web"}))
	}
	// Output: 3 true
}
