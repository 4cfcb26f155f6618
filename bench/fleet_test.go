//go:build linux

package bench_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var (
	fleetSize = flag.Int("namespaces", 1000, "in BenchmarkNamespaces, the number of namespaces")
	fleetSpan = flag.Duration("span", 5*time.Minute, "in BenchmarkNamespaces, how long each client runs")

	// The default lets the collector run several times, even on the larger heap.
	churnRounds = flag.Int("joins", 10_000, "in BenchmarkMemberChurn, how many members join and leave")
)

const configMapsPerNamespace = 3

// A namespaceFollower keeps the ConfigMaps of the namespaces in a cache until ctx ends, and calls added for each.
type namespaceFollower func(ctx context.Context, cfg *rest.Config, namespaces []string, added func())

func namespaceFactories(ctx context.Context, cfg *rest.Config, namespaces []string, added func()) {
	client := kubernetes.NewForConfigOrDie(cfg)
	for _, namespace := range namespaces {
		factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
		// It fails only once stopped.
		_, _ = factory.Core().V1().ConfigMaps().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { added() }})
		factory.Start(ctx.Done())
		defer factory.Shutdown()
	}
	<-ctx.Done()
}

func namespaceFleet(ctx context.Context, cfg *rest.Config, namespaces []string, added func()) {
	fleet := kubestream.InNamespaces(cfg, kubestream.Namespaces{Names: namespaces}, func(namespace string) stream.Pipeline[*corev1.ConfigMap] {
		return kubestream.Pipeline(kube.HTTP[*corev1.ConfigMap](cfg, kube.ResourceOf(&corev1.ConfigMap{}), kube.Query{Namespace: namespace}))
	})
	// The caller notices an early end, since it counts the objects.
	_ = new(store.Store[*corev1.ConfigMap]).Track(fleet).Each(ctx, func(ev stream.Event[*corev1.ConfigMap]) error {
		if ev.Type == stream.Added {
			added()
		}
		return nil
	})
}

// BenchmarkNamespaces follows the ConfigMaps of 1,000 namespaces on a real server, a tenth of them forbidden.
func BenchmarkNamespaces(b *testing.B) {
	if !*useReal {
		b.Skip("needs -real")
	}
	plane := controlplane.Start(b, controlplane.Options{})
	admin := kubernetes.NewForConfigOrDie(plane.Config())
	created := func(_ any, err error) { must.OK(b, err) }
	var namespaces []string
	objects := 0
	for i := range *fleetSize {
		namespace := plane.Namespace(b)
		if namespaces = append(namespaces, namespace); i%10 == 0 {
			continue
		}
		created(admin.RbacV1().RoleBindings(namespace).Create(b.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "reader"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: controlplane.Nobody}},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		}, metav1.CreateOptions{}))
		for range configMapsPerNamespace {
			cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c-"}, BinaryData: map[string][]byte{"key": make([]byte, 1<<10)}}
			created(admin.CoreV1().ConfigMaps(namespace).Create(b.Context(), cm, metav1.CreateOptions{}))
			objects++
		}
	}
	peers := map[string]figures{}
	b.Run("client=informer", func(b *testing.B) {
		peers["informer"] = report(b, nil, func() figures {
			return followNamespaces(b, plane.NobodyConfig(), namespaces, objects, namespaceFactories)
		})
	})
	b.Run("client=kubestream", func(b *testing.B) {
		report(b, peers, func() figures { return followNamespaces(b, plane.NobodyConfig(), namespaces, objects, namespaceFleet) })
	})
}

// refusals counts the requests that the server forbids.
type refusals struct {
	http.RoundTripper
	count *atomic.Int64
}

func (r refusals) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.RoundTripper.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusForbidden {
		r.count.Add(1)
	}
	return resp, err
}

func followNamespaces(b *testing.B, cfg *rest.Config, namespaces []string, objects int, follow namespaceFollower) figures {
	descriptors := func() float64 {
		open, err := os.ReadDir("/proc/self/fd")
		must.OK(b, err)
		return float64(len(open))
	}
	var refused, added atomic.Int64
	cfg.ServerName = "localhost" // so that client-go does not reuse the connection that made the objects
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return refusals{next, &refused} })
	heapBefore, descriptorsBefore := liveHeap(), descriptors()

	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	spent := cost(b, 1, func() {
		running.Go(func() { follow(ctx, cfg, namespaces, func() { added.Add(1) }) })
		time.Sleep(*fleetSpan)
	})
	if added.Load() != int64(objects) {
		b.Fatalf("got %d of %d objects", added.Load(), objects)
	}
	return figures{
		"cpu-ms": spent[cpuUnit] / 1e6, "refused-requests": float64(refused.Load()),
		"descriptors": descriptors() - descriptorsBefore, "live-MB": (liveHeap() - heapBefore) / 1e6,
	}
}

// BenchmarkMemberChurn gives the CPU for one member that joins a merge, lists into a store, and leaves.
func BenchmarkMemberChurn(b *testing.B) {
	peers := map[string]figures{}
	for _, size := range []int{100, 10_000} {
		b.Run(fmt.Sprint("members=", size), func(b *testing.B) {
			if mean := report(b, peers, func() figures { return churn(b, size) }); size == 100 {
				peers["small"] = mean
			}
		})
	}
}

func churn(b *testing.B, size int) figures {
	rounds := *churnRounds
	var memberList memory.Collection[int]
	for i := range size {
		memberList.Put("", strconv.Itoa(i), 0)
	}
	fleet := stream.MergeEach(kubestream.Pipeline(memberList.Backend(nil)), func(stream.Key) stream.Pipeline[int] {
		objects := new(memory.Collection[int])
		objects.Put("", "a", 1)
		return kubestream.Pipeline(objects.Backend(nil))
	})
	s := new(store.Store[int]).Track(fleet).Start(b.Context())
	defer s.Close()
	untilOK := func() {
		for ev := range s.Events() {
			if ev.Type.IsMarker() && ev.Health.OK() {
				return
			}
		}
		b.Fatal(s.Err())
	}
	untilOK()
	liveHeap()
	return cost(b, rounds, func() {
		for i := range rounds {
			name := strconv.Itoa(i*7919%size) + "-new"
			memberList.Put("", name, 0)
			untilOK()
			memberList.Delete("", name)
			untilOK()
		}
	})
}
