// Package kubestream turns Kubernetes list/watch into one ordered, typed channel of events.
//
// [ReadyPods] and [Watch] start the usual pipelines in one call. Range over the
// stream's Events, whose comment has the contract, and end it with Close or the context.
//
// Both are assembled from public stages:
//
//	backend -> source.ListWatch, inside backoff.Reconnect -> dedup.ByState -> pod.Ready -> you
//
// [Pipeline] assembles the stages up to dedup.ByState for any backend, and does not start them.
// You can then filter, merge, share or store the result with package stream and its subpackages.
package kubestream

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// ReadyPods follows the ready pods that q selects. A pod is Added when it becomes
// ready, and Deleted when it is no longer ready, starts to terminate or is deleted.
// The options may be left out.
func ReadyPods(ctx context.Context, cfg *rest.Config, q kube.Query, options ...Options[pod.Summary]) *stream.Stream[pod.Summary] {
	return pod.Ready(Pipeline(Pods(cfg, q), options...)).Start(ctx)
}

// Watch follows the objects of any resource. T is a struct with the fields that you
// need, or a whole API type: see [kube.HTTP]. The options may be left out.
func Watch[T any](ctx context.Context, cfg *rest.Config, res kube.Resource, q kube.Query, options ...Options[T]) *stream.Stream[T] {
	return Pipeline(kube.HTTP[T](cfg, res, q), options...).Start(ctx)
}
