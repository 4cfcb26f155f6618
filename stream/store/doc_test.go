package store_test

import (
	"context"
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

	var pods store.Store[pod.Summary]
	byNode := store.NewIndex(&pods, func(p pod.Summary) []string { return []string{p.Node} })
	go func() { _ = pods.Run(ctx, kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}))) }()

	if err := store.UntilSynced(ctx, &pods); err != nil {
		return err // this includes the error of Run, such as missing rights
	}
	for key, p := range byNode.Lookup(pods.Snapshot(), node) {
		fmt.Println(key, p.IPs)
	}
	return nil
}

func describe(now *store.Snapshot[pod.Summary], key stream.Key) {
	p, found := now.Get(key)
	switch health := now.OriginHealth(key.Origin); {
	case !health.OK():
		log.Println("the answer is missing or old:", health.Err)
	case now.Skipped(key) != nil:
		log.Println("the pod exists, but cannot be decoded:", now.Skipped(key))
	case !found:
		log.Println("there is no such pod")
	default:
		log.Println("the pod is", p.Phase)
	}
}
