package store_test

import (
	"context"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

// This is the snippet of docs/store.md.
var _ = printPodsOfNode

func printPodsOfNode(ctx context.Context, cfg *rest.Config, node string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pods, err := store.Start(ctx, kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{})))
	if err != nil {
		return err
	}
	byNode := store.NewIndex(pods, func(p pod.Summary) []string { return []string{p.Node} })
	for key, p := range byNode.Lookup(pods.Snapshot(), node) {
		fmt.Println(key, p.IPs)
	}
	return nil
}
