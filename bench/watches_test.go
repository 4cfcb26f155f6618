//go:build linux

package bench_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

var settle = flag.Duration("settle", 0, "in BenchmarkManyWatches, wait this long, and then count requests for as long again")

const manyWatches = 1000

// An objectWatcher returns the function that follows one object until ctx ends, and calls synced once it has it.
type objectWatcher func(cfg *rest.Config) func(ctx context.Context, name string, synced func())

func streamsOf[T any](start func(ctx context.Context, cfg *rest.Config, name string) *stream.Stream[T]) objectWatcher {
	return func(cfg *rest.Config) func(context.Context, string, func()) {
		return func(ctx context.Context, name string, synced func()) {
			for ev := range start(ctx, cfg, name).Events() {
				if ev.Type == stream.Added {
					synced()
				}
			}
		}
	}
}

func informersOf(resource string, example runtime.Object) objectWatcher {
	return func(cfg *rest.Config) func(context.Context, string, func()) {
		client := corev1client.NewForConfigOrDie(cfg).RESTClient()
		return func(ctx context.Context, name string, synced func()) {
			one := cache.NewListWatchFromClient(client, resource, metav1.NamespaceDefault, fields.OneTermEqualSelector("metadata.name", name))
			informer := cache.NewSharedInformer(one, example, 0)
			_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { synced() }}) // it fails only once stopped
			informer.RunWithContext(ctx)
		}
	}
}

func secretStream(ctx context.Context, cfg *rest.Config, name string) *stream.Stream[*corev1.Secret] {
	secrets := kube.Resource{Version: "v1", Name: "secrets"}
	return kubestream.Watch[*corev1.Secret](ctx, cfg, secrets, kube.Query{Namespace: metav1.NamespaceDefault, Name: name})
}

// followMany follows the objects s0, s1 and so on, and returns once it has them all.
func followMany(b *testing.B, cfg *rest.Config, watcher objectWatcher) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var running, synced sync.WaitGroup
	follow := watcher(cfg)
	for i := range manyWatches {
		synced.Add(1)
		running.Go(func() { follow(ctx, fmt.Sprint("s", i), sync.OnceFunc(synced.Done)) })
	}
	synced.Wait()
	return func() {
		cancel()
		running.Wait()
	}
}

type countedTransport struct {
	http.RoundTripper
	requests *atomic.Int64
}

func (c countedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.RoundTripper.RoundTrip(req)
}

// BenchmarkManyWatches follows each of 1,000 Secrets on a real server with a watch of its own.
func BenchmarkManyWatches(b *testing.B) {
	if !*useReal {
		b.Skip("needs -real")
	}
	plane := controlplane.Start(b, controlplane.Options{})
	secrets := corev1client.NewForConfigOrDie(plane.Config()).Secrets(metav1.NamespaceDefault)
	for i := range manyWatches {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Data: map[string][]byte{"key": make([]byte, 1<<10)}}
		_, err := secrets.Create(b.Context(), secret, metav1.CreateOptions{})
		must.OK(b, err)
	}
	for _, client := range []struct {
		name  string
		watch objectWatcher
	}{{"informer", informersOf("secrets", &corev1.Secret{})}, {"kubestream", streamsOf(secretStream)}} {
		b.Run("client="+client.name, func(b *testing.B) {
			report(b, nil, func() figures { return followSecrets(b, plane.Config(), client.watch) })
		})
	}
}

func followSecrets(b *testing.B, cfg *rest.Config, watcher objectWatcher) figures {
	const megabyte = 1e6
	descriptors := func() float64 {
		open, err := os.ReadDir("/proc/self/fd")
		must.OK(b, err)
		return float64(len(open))
	}
	var requests atomic.Int64
	cfg.ServerName = "localhost" // so that client-go does not reuse the connection that made the Secrets
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return countedTransport{next, &requests} })
	heapBefore, descriptorsBefore := liveHeap(), descriptors()

	stop := followMany(b, cfg, watcher)
	f := figures{}
	time.Sleep(max(*settle, 2*time.Second))
	if *settle > 0 {
		before := requests.Load()
		time.Sleep(*settle)
		f["requests/watch/min"] = float64(requests.Load()-before) / manyWatches / settle.Minutes()
	}
	f["descriptors"], f["live-MB"] = descriptors()-descriptorsBefore, (liveHeap()-heapBefore)/megabyte

	stop()
	f["closed-MB"] = (liveHeap() - heapBefore) / megabyte
	return f
}
