package ctrlcache_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/differential"
	"github.com/kubestream/kubestream/test/rig/must"
)

var seeds = flag.Int("seeds", 18, "how many scripts the differential test plays")

// randomOptions returns new maps at each call, since the cache fills them in.
func randomOptions(seed int, cfg *rest.Config) cache.Options {
	random := rand.New(rand.NewPCG(uint64(seed), 2))
	sometimes := func() bool { return random.IntN(3) == 0 }
	web := labels.SelectorFromSet(labels.Set{"app": "web"})
	opts := cache.Options{
		Mapper: podsAndSecrets(), SyncPeriod: new(differential.Resync),
		DefaultUnsafeDisableDeepCopy: new(sometimes()), DefaultEnableWatchBookmarks: new(!sometimes()),
	}
	if !sometimes() {
		opts.HTTPClient = must.Get(rest.HTTPClientFor(cfg))
	}
	if sometimes() {
		opts.DefaultNamespaces = map[string]cache.Config{"a": {}, "b": {LabelSelector: web}}
	}
	if sometimes() {
		opts.DefaultFieldSelector = fields.OneTermEqualSelector("spec.nodeName", "n1")
	}
	if sometimes() {
		opts.DefaultTransform = cache.TransformStripManagedFields()
	}
	if sometimes() {
		opts.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {
			Namespaces: map[string]cache.Config{"a": {LabelSelector: web}, cache.AllNamespaces: {}},
			Transform: func(object any) (any, error) {
				if pod, ok := object.(*corev1.Pod); ok {
					pod.Spec.Containers[0].Name = pod.Name
				}
				return object, nil
			},
		}}
	}
	if sometimes() {
		opts.NewInformer = toolscache.NewSharedIndexInformer
	}
	return opts
}

// stockWithoutLeak drains each watch that is stopped. The stock one for metadata leaks a goroutine otherwise.
func stockWithoutLeak(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
	opts.NewInformer = func(lw toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		stock := toolscache.ToListerWatcherWithContext(lw)
		return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
			ListWithContextFunc: stock.ListWithContext,
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				w, err := stock.WatchWithContext(ctx, opts)
				if err != nil {
					return nil, err
				}
				return draining{w}, nil
			},
		}, example, resync, indexers)
	}
	return cache.New(cfg, opts)
}

type draining struct{ watch.Interface }

func (w draining) Stop() {
	w.Interface.Stop()
	for range w.ResultChan() { //nolint:revive // the events are of no use
	}
}

func TestHandlersAndReadersSeeWhatTheyDoWithStock(t *testing.T) {
	for seed := range *seeds {
		if testing.Short() && seed >= 6 {
			break
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				serving := kubetest.Options{InMemory: true}
				if !*randomOptions(seed, &rest.Config{}).DefaultEnableWatchBookmarks {
					serving.StreamingLists = kubetest.StreamingListsOff // stock would wait for ever for the closing bookmark
				}
				server := serve(t, serving)
				script := differential.New(t, server, uint64(seed))
				example := []client.Object{&corev1.Pod{}, &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}}[seed%3]
				example.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))

				side := func(newCache cache.NewCacheFunc) differential.Side {
					c := must.Get(newCache(server.Config(), randomOptions(seed, server.Config())))
					must.OK(t, c.IndexField(t.Context(), example, "app", func(pod client.Object) []string { return []string{pod.GetLabels()["app"]} }))
					informer := must.Get(c.GetInformer(t.Context(), example))
					start(t, c)
					return differential.Side{Handle: informer.AddEventHandler, Unhandle: informer.RemoveEventHandler, ReadOwnWrite: ownWrites(t, server, c, example), Read: func() (all []runtime.Object, err error) {
						for _, by := range []client.ListOption{client.MatchingFields{"app": "web"}, client.MatchingLabels{"app": "db"}} {
							list := listsOf(&corev1.PodList{}, "Pod")[seed%3]
							ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
							must.OK(t, c.List(ctx, list, by))
							cancel()
							all = append(all, must.Get(meta.ExtractList(list))...)
						}
						return all, nil
					}}
				}
				script.Play(side(stockWithoutLeak), side(ctrlcache.New))
			})
		})
	}
}

// ownWrites returns nil for a release of controller-runtime whose client cannot wait for its own writes.
func ownWrites(t *testing.T, server *kubetest.Server, c cache.Cache, example client.Object) func(*corev1.Pod) func() error {
	options := &client.CacheOptions{Reader: c}
	enable := reflect.ValueOf(options).Elem().FieldByName("EnableReadYourWritesConsistency")
	_, typed := example.(*corev1.Pod)
	// With an informer for each namespace, one may pass the version before another has the write. That is so in stock too.
	_, single := must.Get(c.GetInformer(t.Context(), example)).(toolscache.SharedIndexInformer)
	if !typed || !single || !enable.IsValid() {
		return nil
	}
	enable.Set(reflect.ValueOf(new(true)))
	writer := must.Get(client.New(server.Config(), client.Options{Mapper: podsAndSecrets(), Cache: options}))
	return func(pod *corev1.Pod) func() error {
		must.OK(t, writer.Create(t.Context(), pod))
		return func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			return writer.Get(ctx, client.ObjectKeyFromObject(pod), &corev1.Pod{})
		}
	}
}

func bothCaches(t *testing.T, test func(*testing.T, cache.NewCacheFunc)) {
	t.Run("stock", func(t *testing.T) { test(t, cache.New) })
	t.Run("ctrlcache", func(t *testing.T) { test(t, ctrlcache.New) })
}

// heldByAnother is a lease that this replica never gets.
type heldByAnother struct{ resourcelock.Interface }

func (heldByAnother) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return &resourcelock.LeaderElectionRecord{HolderIdentity: "another", LeaseDurationSeconds: 3600, RenewTime: metav1.Now()}, []byte("x"), nil
}
func (heldByAnother) Identity() string   { return "standby" }
func (heldByAnother) Describe() string   { return "lease" }
func (heldByAnother) RecordEvent(string) {}

func TestASecondCacheRunsOnAStandbyReplica(t *testing.T) {
	bothCaches(t, func(t *testing.T, newCache cache.NewCacheFunc) {
		server := serve(t, kubetest.Options{})
		must.Get(server.Put(newPod("a", "web", "web")))
		mgr := must.Get(manager.New(server.Config(), manager.Options{
			Metrics:        metrics.Options{BindAddress: "0"},
			LeaderElection: true, LeaderElectionResourceLockInterface: heldByAnother{},
		}))
		second := must.Get(newCache(server.Config(), cache.Options{}))
		must.OK(t, mgr.Add(second))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		stopped := make(chan error)
		go func() { stopped <- mgr.Start(ctx) }()
		defer func() { cancel(); <-stopped }()
		second.WaitForCacheSync(ctx)
		must.OK(t, second.Get(ctx, client.ObjectKey{Namespace: "a", Name: "web"}, &corev1.Pod{}))
	})
}

func TestTheNeedForLeaderElectionIsAsInStock(t *testing.T) {
	needs := func(c cache.Cache) bool {
		runnable, answers := c.(manager.LeaderElectionRunnable)
		return !answers || runnable.NeedLeaderElection()
	}
	cfg := serve(t, kubetest.Options{}).Config()
	for seed := range 10 {
		if stock := needs(must.Get(cache.New(cfg, randomOptions(seed, cfg)))); needs(must.Get(ctrlcache.New(cfg, randomOptions(seed, cfg)))) != stock {
			t.Errorf("with the options of seed %d, the stock cache says %t", seed, stock)
		}
	}
}

// The pod is touched last, so a relist that came as single events would pass the version of the write without it.
func TestReadYourWritesHoldsThroughARelist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, c := cacheOfPods(t, ctrlcache.New, func(*cache.Options) {})
		write := ownWrites(t, server, c, &corev1.Pod{})
		if write == nil {
			t.Skip("the client of this release of controller-runtime cannot wait for its own writes")
		}
		must.OK(t, write(newPod("a", "first", "web"))())
		lift := server.Inject(kubetest.Fault{Effect: kubetest.Hang, Verb: kubetest.Watch})
		server.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
		time.Sleep(time.Second)
		read := write(newPod("a", "mine", "web"))
		for n := range 300 {
			must.Get(server.Put(newPod("a", fmt.Sprint("other-", n), "web")))
		}
		must.Get(server.Put(newPod("a", "mine", "touched")))
		server.Expire()
		lift()
		must.OK(t, read())
	})
}
