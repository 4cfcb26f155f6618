//go:build unix

package bench_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/must"
)

// runStore runs s until the returned function is called.
func runStore[T any](ctx context.Context, s *store.Store[T], p stream.Pipeline[T]) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx, p) }) // its error also ends every wait
	return func() {
		cancel()
		running.Wait()
	}
}

// BenchmarkStoreLookup reads random pods from a store and from an informer's indexer, on four
// goroutines for each CPU. Both were filled by one server, and both are given ready-made keys.
func BenchmarkStoreLookup(b *testing.B) {
	server, err := workload.Start(workload.Spec{Pods: *podCount})
	must.OK(b, err)
	defer server.Close()

	var ours store.Store[*corev1.Pod]
	nodeOf := func(p *corev1.Pod) []string { return []string{p.Spec.NodeName} }
	byNode := store.NewIndex(&ours, nodeOf)
	backend := kube.HTTP[*corev1.Pod](server.Config(), kube.Resource{Version: "v1", Name: "pods"}, kube.Query{})
	stop := runStore(b.Context(), &ours, kubestream.Pipeline(backend))
	must.OK(b, store.UntilSynced(b.Context(), &ours))
	stop()

	_, err = server.Do(workload.Reset)
	must.OK(b, err)
	pods := coreinformers.NewPodInformer(kubernetes.NewForConfigOrDie(server.Config()), metav1.NamespaceAll, 0, cache.Indexers{
		"node": func(object any) ([]string, error) { return nodeOf(object.(*corev1.Pod)), nil },
	})
	ctx, cancel := context.WithCancel(b.Context())
	go func() {
		defer cancel()
		cache.WaitForCacheSync(ctx.Done(), pods.HasSynced)
	}()
	pods.RunWithContext(ctx)
	theirs := pods.GetIndexer()

	var (
		keys         []stream.Key
		names, nodes []string
	)
	for key, p := range ours.Snapshot().All() {
		// These are copies, so that neither side can tell equal strings by their addresses.
		name := key.String()
		keys = append(keys, stream.Key{Namespace: name[:len(key.Namespace)], Name: name[len(key.Namespace)+1:]})
		names, nodes = append(names, name), append(nodes, strings.Clone(p.Spec.NodeName))
	}
	runtime.GC()

	compareLookups(b, "key", func(i int) bool {
		_, found, _ := theirs.GetByKey(names[i])
		return found
	}, func(i int) bool {
		_, found := ours.Snapshot().Get(keys[i])
		return found
	})
	compareLookups(b, "index", func(i int) (found bool) {
		pods, _ := theirs.ByIndex("node", nodes[i])
		for _, p := range pods {
			found = p.(*corev1.Pod) != nil
		}
		return found
	}, func(i int) (found bool) {
		for _, p := range byNode.Lookup(ours.Snapshot(), nodes[i]) {
			found = p != nil
		}
		return found
	})
}

func compareLookups(b *testing.B, by string, indexer, ours func(i int) bool) {
	const each = 20_000
	lookups, readers := map[string]func(int) bool{"indexer": indexer, "kubestream": ours}, 4*runtime.GOMAXPROCS(0)
	b.Run("by="+by, func(b *testing.B) {
		compare(b, []contestant{{name: "indexer"}, {name: "kubestream"}}, func(tb testing.TB, c contestant) figures {
			return cost(tb, readers*each, func() {
				var running sync.WaitGroup
				lookup := lookups[c.name]
				for range readers {
					running.Go(func() {
						for range each {
							if !lookup(rand.IntN(*podCount)) {
								tb.Error("a lookup found nothing")
								return
							}
						}
					})
				}
				running.Wait()
			})
		})
	})
}

// BenchmarkStoreScaling follows pod summaries into a store with two indexes, from the wire. With
// -large it does so at ten times the size too, and reports that cost as a multiple of the first.
func BenchmarkStoreScaling(b *testing.B) {
	sizes := []int{*podCount}
	if *large {
		sizes = append(sizes, 10**podCount)
	}
	var firstList, firstChurn float64
	for _, pods := range sizes {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			server, err := workload.Start(workload.Spec{Pods: pods, Updates: 4 * *podCount})
			must.OK(b, err)
			defer server.Close()
			var list, churn float64
			for b.Loop() {
				listOnce, churnOnce := followIntoStore(b, server)
				list, churn = list+listOnce, churn+churnOnce
			}
			list, churn = list/float64(b.N), churn/float64(b.N)
			b.ReportMetric(0, "ns/op") // which would include the set-up
			b.ReportMetric(list, "list-cpu-ns/object")
			b.ReportMetric(churn, "churn-cpu-ns/event")
			if firstList == 0 {
				firstList, firstChurn = list, churn
				return
			}
			b.ReportMetric(list/firstList, "list/small")
			b.ReportMetric(churn/firstChurn, "churn/small")
		})
	}
}

func followIntoStore(b *testing.B, server *workload.Server) (list, churn float64) {
	var s store.Store[pod.Summary]
	store.NewIndex(&s, func(p pod.Summary) []string { return []string{p.Node} })
	byIP := store.NewIndex(&s, func(p pod.Summary) []netip.Addr { return p.IPs })
	_, err := server.Do(workload.Reset)
	must.OK(b, err)
	liveHeap() // so that neither size starts with memory that an earlier run has paid for

	// The stage only signals. A wait on the store would take a snapshot after every change.
	churned, last := make(chan struct{}), strconv.Itoa(server.Pods+server.Updates)
	pods := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{}))
	var stop func()
	list = cost(b, server.Pods, func() {
		stop = runStore(b.Context(), &s, signalAt(pods, last, sync.OnceFunc(func() { close(churned) })))
		must.OK(b, store.UntilSynced(b.Context(), &s))
	})[cpuUnit]
	defer stop()

	var now *store.Snapshot[pod.Summary]
	churn = cost(b, server.Updates, func() {
		_, err := server.Do(workload.Churn)
		must.OK(b, err)
		<-churned
		now, err = s.UntilSeen(b.Context(), "", last, kube.CompareCursors)
		must.OK(b, err)
	})[cpuUnit]

	var digest uint64
	for _, listed := range now.All() {
		for key, p := range byIP.Lookup(now, listed.IPs[0]) {
			if p.Ready {
				digest += workload.Digest(key.Name, p.IPs[0])
			}
		}
	}
	if digest != server.Churned {
		b.Fatal("the store ended with the wrong view")
	}
	return list, churn
}

// signalAt calls reached when in comes to a cursor.
func signalAt[T any](in stream.Pipeline[T], cursor string, reached func()) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		defer reached()
		to := stream.NewEmitter(ctx, out)
		return pipe.Drain(ctx, in, func(ev *stream.Event[T]) error {
			if ev.Cursor == cursor {
				reached()
			}
			return to.Send(*ev)
		})
	}
}
