package bench_test

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

// A recoveryClient follows pods with default settings until ctx ends. It calls added
// with the name of each new pod, and stale when it tells its user of trouble.
type recoveryClient func(ctx context.Context, cfg *rest.Config, added func(string), stale func()) error

var recoveryClients = map[string]recoveryClient{"kubestream": recoveryStream, "informer": recoveryInformer}

func recoveryStream(ctx context.Context, cfg *rest.Config, added func(string), stale func()) error {
	s := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{})).Start(ctx)
	for ev := range s.Events() {
		switch ev.Type {
		case stream.Added:
			added(ev.Key.Name)
		case stream.Stale:
			stale()
		}
	}
	return s.Err()
}

func recoveryInformer(ctx context.Context, cfg *rest.Config, added func(string), stale func()) error {
	core, err := corev1client.NewForConfig(cfg)
	if err != nil {
		return err
	}
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(core.RESTClient(), "pods", "", fields.Everything()), &corev1.Pod{}, 0)
	// The default handler only logs, but paces itself by a global clock, which simulated time confuses.
	if err := informer.SetWatchErrorHandler(func(*cache.Reflector, error) { stale() }); err != nil {
		return err
	}
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(p any) { added(p.(*corev1.Pod).Name) }}); err != nil {
		return err
	}
	informer.RunWithContext(ctx)
	return nil
}

// A recoveryFleet is some clients, each with connections of its own.
type recoveryFleet struct {
	size int

	mu       sync.Mutex
	arrivals map[string][]time.Time // by pod
	warned   map[int]time.Time      // when each client first reported trouble
}

// recoveryStart spreads the starts over a span, so that the clients' timers are out of step.
func recoveryStart(tb testing.TB, client recoveryClient, config func() *rest.Config, size int, span time.Duration) *recoveryFleet {
	f := &recoveryFleet{size: size, arrivals: map[string][]time.Time{}, warned: map[int]time.Time{}}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	tb.Cleanup(func() {
		stop()
		running.Wait()
	})
	for i := range size {
		added := func(name string) { f.locked(func() { f.arrivals[name] = append(f.arrivals[name], time.Now()) }) }
		stale := func() { f.locked(func() { f.warned[i] = cmp.Or(f.warned[i], time.Now()) }) }
		running.Go(func() {
			if err := client(ctx, config(), added, stale); ctx.Err() == nil {
				tb.Errorf("a client ended: %v", err)
			}
		})
		time.Sleep(span / time.Duration(size))
	}
	return f
}

func (f *recoveryFleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// await waits up to ten minutes for all clients to see a pod, and returns when each did, in order.
func (f *recoveryFleet) await(name string) (arrivals []time.Time) {
	for end := time.Now().Add(10 * time.Minute); len(arrivals) < f.size && time.Now().Before(end); time.Sleep(time.Second) {
		f.locked(func() { arrivals = slices.Clone(f.arrivals[name]) })
	}
	return arrivals
}

// delaysSince measures how long the clients take to see the pod named "after".
func (f *recoveryFleet) delaysSince(start time.Time) recoveryFigures {
	return f.delays(start, f.await("after"))
}

// delaysOfWarnings measures how long the clients take to report trouble, if they do within ten minutes.
func (f *recoveryFleet) delaysOfWarnings() recoveryFigures {
	start := time.Now()
	time.Sleep(10 * time.Minute)
	var warnings []time.Time
	f.locked(func() { warnings = slices.SortedFunc(maps.Values(f.warned), time.Time.Compare) })
	return f.delays(start, warnings)
}

func (f *recoveryFleet) delays(start time.Time, arrivals []time.Time) recoveryFigures {
	figures := recoveryFigures{"stuck-clients": float64(f.size - len(arrivals))}
	if len(arrivals) == f.size {
		figures["median-s"] = max(0, arrivals[f.size/2].Sub(start).Seconds())
		figures["worst-s"] = max(0, arrivals[f.size-1].Sub(start).Seconds())
	}
	return figures
}

func (f *recoveryFleet) warnings() (clients float64) {
	f.locked(func() { clients = float64(len(f.warned)) })
	return clients
}

func recoveryPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
}
