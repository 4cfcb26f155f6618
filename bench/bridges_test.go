//go:build unix

package bench_test

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubestream/kubestream/bench/internal/manager"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/contrib/ctrlcache"
	bridge "github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/test/rig/must"
)

var bridgeScale = flag.Int("bridge-scale", 1000, "in BenchmarkBridges, the number of pods, to which the numbers of the other kinds are in proportion")

// A bridgeJob is a program, which runs first on the stock cache or factory and then on the bridge.
type bridgeJob struct {
	name    string
	program func(kind workload.Kind, bridged bool) contestant
	measure func(*trial) figures
}

var (
	// everyKindJobs run on each kind, and podJobs on the first.
	everyKindJobs = []bridgeJob{
		{"operator", operator{}.on, (*trial).syncThenChurn},
		{"factory", factory{}.on, (*trial).syncThenChurn},
	}
	podJobs = []bridgeJob{
		{"operator-predicate", operator{predicates: []predicate.Predicate{ownPredicate}}.on, (*trial).syncThenChurn},
		{"operator-handler", operator{handler: true}.on, (*trial).syncThenChurn},
		{"operator-transform", operator{transform: ownTransform}.on, (*trial).syncThenChurn},
		{"operator-100-a-second", operator{}.on, (*trial).drip},
		{"factory-transform", factory{transform: ownTransform}.on, (*trial).syncThenChurn},
		{"factory-100-a-second", factory{}.on, (*trial).drip},
	}
)

func bridgeJobs(kind workload.Kind) []bridgeJob {
	if kind.Name == workload.Kinds[0].Name {
		return append(everyKindJobs[:len(everyKindJobs):len(everyKindJobs)], podJobs...)
	}
	return everyKindJobs
}

// BenchmarkBridges runs unchanged programs on both bridges, with every kind.
func BenchmarkBridges(b *testing.B) {
	serve := servers(b)
	for _, kind := range workload.Kinds {
		b.Run("kind="+kind.Name, func(b *testing.B) {
			server := serve(b, kind.Spec(*bridgeScale))
			for _, job := range bridgeJobs(kind) {
				b.Run("job="+job.name, func(b *testing.B) {
					compare(b, []contestant{job.program(kind, false), job.program(kind, true)}, func(tb testing.TB, c contestant) figures {
						return scenario{measure: job.measure}.run(tb, server, c)
					})
				})
			}
			b.Run("job=reads", func(b *testing.B) {
				compare(b, []contestant{{name: sideName(false)}, {name: sideName(true)}}, func(tb testing.TB, c contestant) figures {
					return measureReads(tb, server, kind, c.name == sideName(true))
				})
			})
		})
	}
}

func sideName(bridged bool) string {
	if bridged {
		return "kubestream"
	}
	return "stock"
}

func ownTransform(object any) (any, error) {
	object.(client.Object).SetManagedFields(nil)
	return object, nil
}

var ownPredicate = predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetName() != "" })

// An operator gets each object that has changed from its manager's cache.
type operator struct {
	predicates []predicate.Predicate
	transform  toolscache.TransformFunc
	handler    bool // it also adds a handler to the informer
}

func newManager(cfg *rest.Config, kind workload.Kind, bridged bool, transform toolscache.TransformFunc) (ctrl.Manager, error) {
	opts := ctrl.Options{Scheme: kindScheme, Cache: cache.Options{DefaultTransform: transform}}
	if bridged {
		opts.NewCache = ctrlcache.New
	}
	if kind.GVK.Kind == "Pod" {
		return manager.New(cfg, opts)
	}
	scope := meta.RESTScopeRoot
	if kind.Namespaced() {
		scope = meta.RESTScopeNamespace
	}
	return manager.New(cfg, opts, manager.Kind{GroupVersionKind: kind.GVK, Scope: scope})
}

func emptyOf(kind workload.Kind) client.Object {
	return must.Get(kindScheme.New(kind.GVK)).(client.Object)
}

func (o operator) on(kind workload.Kind, bridged bool) contestant {
	return contestant{sideName(bridged), func(ctx context.Context, cfg *rest.Config, views []*view) error {
		mgr, err := newManager(cfg, kind, bridged, o.transform)
		if err != nil {
			return err
		}
		var versions []uint64 // by the number that ends an object's name, so that it takes almost no memory
		reconciler := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			object, n := emptyOf(kind), workload.Number(req.Name)
			if err := mgr.GetClient().Get(ctx, req.NamespacedName, object); err != nil {
				return ctrl.Result{}, err
			}
			versions = append(versions, make([]uint64, max(0, n+1-len(versions)))...)
			views[0].add(workload.Version(object) - versions[n])
			versions[n] = workload.Version(object)
			return ctrl.Result{}, nil
		})
		if err := ctrl.NewControllerManagedBy(mgr).For(emptyOf(kind), builder.WithPredicates(o.predicates...)).Complete(reconciler); err != nil {
			return err
		}
		if o.handler {
			objects := must.Get(mgr.GetCache().GetInformer(ctx, emptyOf(kind)))
			must.Get(objects.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {}}))
		}
		if err := mgr.Start(ctx); err != nil {
			return err
		}
		return context.Cause(ctx)
	}}
}

// A factory has one informer, with a plain handler.
type factory struct{ transform toolscache.TransformFunc }

func (f factory) on(kind workload.Kind, bridged bool) contestant {
	return contestant{sideName(bridged), func(ctx context.Context, cfg *rest.Config, views []*view) error {
		var objects toolscache.SharedIndexInformer
		switch newFactory := informers.NewSharedInformerFactoryWithOptions; {
		case kind.IsCustom() && bridged: // the kind has no generated factory
			objects = bridge.Source{Config: cfg, Resource: resourceOf(kind)}.New(0, nil)
		case kind.IsCustom():
			objects = must.Get(stockInformer(cfg, kind))
		default:
			if bridged {
				newFactory = bridge.NewFactory
			}
			made := newFactory(kubernetes.NewForConfigOrDie(cfg), 0, informers.WithTransform(f.transform))
			objects = must.Get(made.ForResource(kind.Resource())).Informer()
		}
		return sumVersions(ctx, objects, views[0])
	}}
}

// measureReads gives the CPU of reading one object from a manager's cache, with Get and as a part of a List.
func measureReads(tb testing.TB, server *workload.Server, kind workload.Kind, bridged bool) figures {
	const rounds = 4
	must.Get(server.Do(workload.Reset))
	objects := must.Get(newManager(server.Config(), kind, bridged, nil)).GetCache()
	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = objects.Start(ctx) })
	objects.WaitForCacheSync(ctx)

	list := func() client.ObjectList {
		all := must.Get(kindScheme.New(kind.GVK.GroupVersion().WithKind(kind.GVK.Kind + "List"))).(client.ObjectList)
		must.OK(tb, objects.List(ctx, all))
		return all
	}
	var keys []client.ObjectKey
	for _, object := range must.Get(meta.ExtractList(list())) {
		keys = append(keys, client.ObjectKeyFromObject(object.(client.Object)))
	}
	liveHeap()
	gets := cost(tb, rounds*len(keys), func() {
		for n := range rounds * len(keys) {
			must.OK(tb, objects.Get(ctx, keys[n%len(keys)], emptyOf(kind)))
		}
	})
	liveHeap()
	lists := cost(tb, rounds*len(keys), func() {
		for range rounds {
			list()
		}
	})
	return figures{"get-ns/object": gets[cpuUnit], "list-ns/object": lists[cpuUnit]}
}

// BenchmarkReflectors gives the memory of 500 reflectors that have next to nothing to follow.
func BenchmarkReflectors(b *testing.B) {
	server := servers(b)(b, workload.Spec{Kind: "pods", Pods: 1, Updates: 1})
	compare(b, []contestant{{name: sideName(false)}, {name: sideName(true)}}, func(tb testing.TB, c contestant) figures {
		return measureReflectors(tb, server, 500, c.name == sideName(true))
	})
}

// A forgetfulStore keeps nothing, and reports its first list.
type forgetfulStore struct {
	toolscache.Store
	listed func()
}

func (s forgetfulStore) Replace([]any, string) error {
	s.listed()
	return nil
}

func measureReflectors(tb testing.TB, server *workload.Server, reflectors int, bridged bool) figures {
	clientset := kubernetes.NewForConfigOrDie(server.Config())
	ctx, cancel := context.WithCancel(tb.Context())
	var running, listing sync.WaitGroup
	defer running.Wait()
	defer cancel()
	const stacks = "/memory/classes/heap/stacks:bytes"
	heapBefore, stacksBefore := liveHeap(), metric(stacks)
	listing.Add(reflectors)
	for n := range reflectors {
		namespace := fmt.Sprint("team-", n)
		var lw toolscache.ListerWatcher = toolscache.NewListWatchFromClient(clientset.CoreV1().RESTClient(), "pods", namespace, fields.Everything())
		if bridged {
			lw = bridge.NewListWatch(clientset.CoreV1().Pods(namespace), nil)
		}
		reflector := toolscache.NewReflector(lw, &corev1.Pod{}, forgetfulStore{listed: sync.OnceFunc(listing.Done)}, 0)
		running.Go(func() { reflector.RunWithContext(ctx) })
	}
	listing.Wait()
	heap := liveHeap() - heapBefore
	return figures{"retained-B/reflector": heap / float64(reflectors), "stack-B/reflector": (metric(stacks) - stacksBefore) / float64(reflectors)}
}

// The benchmarks' waits are their checks, so a small run of them is a test.
func TestEveryProgramEndsInTheSameViewOnTheBridges(t *testing.T) {
	serve := servers(t)
	for _, kind := range workload.Kinds {
		server := serve(t, kind.Spec(40))
		for _, job := range bridgeJobs(kind) {
			if got := (scenario{measure: job.measure}).run(t, server, job.program(kind, true)); got[allocsUnit] == 0 {
				t.Errorf("%s/%s: nothing was measured: %v", kind.Name, job.name, got)
			}
		}
	}
}
