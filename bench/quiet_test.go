//go:build linux

package bench_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkQuietStreams follows each of 1,000 ready pods on a real server with a stream of its own,
// and reports what one stream holds. Both of our types are structs, so a buffer of events would be large.
func BenchmarkQuietStreams(b *testing.B) {
	if !*useReal {
		b.Skip("needs -real")
	}
	plane := controlplane.Start(b, controlplane.Options{})
	createReadyPods(b, plane.Config())
	one := func(name string) kube.Query { return kube.Query{Namespace: metav1.NamespaceDefault, Name: name} }
	peers := map[string]figures{}
	for _, client := range []struct {
		name  string
		watch objectWatcher
	}{
		{"informer", informersOf("pods", &corev1.Pod{})},
		{"kubestream", streamsOf(func(ctx context.Context, cfg *rest.Config, name string) *stream.Stream[pod.Summary] {
			return kubestream.ReadyPods(ctx, cfg, one(name))
		})},
		{"kubestream-whole", streamsOf(func(ctx context.Context, cfg *rest.Config, name string) *stream.Stream[corev1.Pod] {
			whole := kubestream.Pipeline(kube.HTTP[corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), one(name)))
			return stream.Filter(whole, func(p corev1.Pod) bool { return pod.IsReady(&p) }).Start(ctx)
		})},
	} {
		b.Run("client="+client.name, func(b *testing.B) {
			mean := report(b, peers, func() figures { return heldByEach(b, plane.Config(), client.watch) })
			if client.name == "informer" {
				peers[client.name] = mean
			}
		})
	}
}

func createReadyPods(b *testing.B, cfg *rest.Config) {
	pods := corev1client.NewForConfigOrDie(cfg).Pods(metav1.NamespaceDefault)
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range manyWatches {
		writers.Go(func() error {
			want := workload.Pod(i, manyWatches, true, 0)
			want.Namespace, want.Name, want.UID, want.ResourceVersion, want.ManagedFields = "", fmt.Sprint("s", i), "", "", nil
			created, err := pods.Create(b.Context(), want, metav1.CreateOptions{})
			if err == nil {
				created.Status = want.Status
				_, err = pods.UpdateStatus(b.Context(), created, metav1.UpdateOptions{})
			}
			return err
		})
	}
	must.OK(b, writers.Wait())
}

func heldByEach(b *testing.B, cfg *rest.Config, watcher objectWatcher) figures {
	const stacks = "/memory/classes/heap/stacks:bytes"
	heapBefore, stacksBefore := liveHeap(), metric(stacks)
	defer followMany(b, cfg, watcher)()
	time.Sleep(2 * time.Second)
	return figures{
		"heap-KiB/stream":  (liveHeap() - heapBefore) / manyWatches / 1024,
		"stack-KiB/stream": (metric(stacks) - stacksBefore) / manyWatches / 1024,
	}
}
