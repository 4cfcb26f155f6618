//go:build unix

package bench_test

import (
	"context"
	"flag"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var useReal = flag.Bool("real", false, "also run against a real API server, from KUBEBUILDER_ASSETS")

const (
	realPods   = 10_000
	realWrites = 2000
)

// uncompressed shows what gzip costs, where the server uses it for a streaming list.
var uncompressed = contestant{"kubestream-uncompressed", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	cfg.DisableCompression = true
	return ours.follow(ctx, cfg, views)
}}

func BenchmarkReal(b *testing.B) {
	if !*useReal {
		b.Skip("needs -real")
	}
	plane := controlplane.Start(b, controlplane.Options{})
	client, err := kubernetes.NewForConfig(plane.Config())
	must.OK(b, err)
	digest, subject := populate(b, client)

	b.Run("job=sync", func(b *testing.B) {
		compare(b, append(slices.Clip(all), uncompressed), func(tb testing.TB, c contestant) figures {
			liveHeap()
			stop := func() {}
			defer func() { stop() }()
			return cost(tb, realPods, func() {
				var views []*view
				views, stop = start(tb, c, plane.Config(), 1)
				views[0].await(tb, digest, realPods+1)
			})
		})
	})

	// Both watch the same writes at once, so they meet the same delays in the server.
	b.Run("job=latency", func(b *testing.B) {
		rivals := []contestant{informer, ours}
		results := writeLatencies(b, plane, client, rivals, digest, subject)
		compare(b, rivals, func(_ testing.TB, c contestant) figures { return results[c.name] })
	})
}

// populate creates the pods as a controller and a kubelet would, and returns their digest and one of them.
func populate(b *testing.B, client kubernetes.Interface) (uint64, *corev1.Pod) {
	var (
		writers errgroup.Group
		digest  atomic.Uint64
		subject atomic.Pointer[corev1.Pod]
	)
	writers.SetLimit(8)
	for i, namespace := 0, ""; i < realPods; i++ {
		want := workload.Pod(i, realPods, true, 0)
		if want.Namespace != namespace {
			namespace = want.Namespace
			_, err := client.CoreV1().Namespaces().Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
			must.OK(b, err)
		}
		writers.Go(func() error {
			pods := client.CoreV1().Pods(want.Namespace)
			want.UID, want.ResourceVersion, want.ManagedFields = "", "", nil
			pod, err := pods.Create(b.Context(), want, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
			if err != nil {
				return err
			}
			pod.Status = want.Status
			pod, err = pods.UpdateStatus(b.Context(), pod, metav1.UpdateOptions{FieldManager: "kubelet"})
			digest.Add(workload.Digest(want.Name, netip.MustParseAddr(want.Status.PodIP)))
			subject.Store(pod)
			return err
		})
	}
	must.OK(b, writers.Wait())
	return digest.Load(), subject.Load()
}

// writeLatencies flips one pod's readiness, and times each write from its start to each rival's reader.
func writeLatencies(b *testing.B, plane *controlplane.ControlPlane, client kubernetes.Interface, rivals []contestant, digest uint64, pod *corev1.Pod) map[string]figures {
	const anyFrames = 1 // only the floor counts frames
	var views []*view
	for _, c := range rivals {
		own, stop := start(b, c, plane.Config(), 1)
		defer stop()
		own[0].await(b, digest, anyFrames)
		own[0].startStamping()
		views = append(views, own[0])
	}
	liveHeap()

	var sent []int64
	part := workload.Digest(pod.Name, podIP(pod))
	for i := range realWrites {
		workload.SetReady(pod, i%2 == 1)
		sent = append(sent, time.Now().UnixNano())
		var err error
		pod, err = client.CoreV1().Pods(pod.Namespace).UpdateStatus(b.Context(), pod, metav1.UpdateOptions{FieldManager: "kubelet"})
		must.OK(b, err)
		for _, v := range views {
			v.await(b, digest-part*uint64(1-i%2), anyFrames)
		}
	}

	results := map[string]figures{}
	for i, c := range rivals {
		arrived := views[i].takeStamps()
		for w := range arrived {
			arrived[w] -= sent[w]
		}
		results[c.name] = figures{}
		results[c.name].addLatencies(arrived)
	}
	return results
}
