package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

// The functions in this file are the snippets of docs/store.md.
var _ = []any{printPodsOfNode, describe}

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

func describe(now *store.Snapshot[pod.Summary], key stream.Key) {
	switch p, err := now.Find(key); {
	case errors.Is(err, store.ErrNotFound):
		log.Println("there is no such pod")
	case err != nil:
		log.Println(err) // store.ErrUnknown: stale, not listed yet or undecodable
	default:
		log.Println("the pod is", p.Phase)
	}
}
