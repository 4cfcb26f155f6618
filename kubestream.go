// Package kubestream turns Kubernetes list/watch into one ordered, typed channel of events.
//
// [ReadyPods] follows the ready pods of a selector, and [Watch] follows any resource. Each returns a running
// stream. Range over its [stream.Stream.Events], whose comment has the contract, and end it with Close or the context.
// [LoadConfig] finds the cluster.
//
// Both are put together from a backend, which speaks the server's protocol, and from public stages:
//
//	backend -> source.ListWatch -> backoff.Reconnect -> dedup.ByState -> pod.Ready -> you
//
// [Pipeline] puts the stages up to dedup.ByState on any backend, and does not start them.
// You can then filter, merge, share or store the result with package stream and its subpackages.
//
// [InNamespaces], [InClusters] and [OfKinds] make one pipeline of many. [Wait] waits until an application is ready.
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
