package ctrlcache_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	goruntime "runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// listsOf returns an empty list of each form: typed, unstructured and metadata only.
func listsOf(typed client.ObjectList, kind string) []client.ObjectList {
	lists := []client.ObjectList{typed, &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadataList{}}
	for _, list := range lists[1:] {
		list.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind + "List"))
	}
	return lists
}

func started(t *testing.T, newCache cache.NewCacheFunc, cfg *rest.Config, opts cache.Options) cache.Cache {
	t.Helper()
	c, err := newCache(cfg, opts)
	must.OK(t, err)
	start(t, c)
	c.WaitForCacheSync(t.Context())
	return c
}

func contents(t *testing.T, c cache.Cache, list client.ObjectList) []runtime.Object {
	t.Helper()
	list = list.DeepCopyObject().(client.ObjectList)
	must.OK(t, c.List(t.Context(), list))
	objects := must.Get(meta.ExtractList(list))
	key := func(object runtime.Object) string { return client.ObjectKeyFromObject(object.(client.Object)).String() }
	slices.SortFunc(objects, func(a, b runtime.Object) int { return cmp.Compare(key(a), key(b)) })
	return objects
}

func TestEveryOptionGivesTheObjectsOfTheStockCache(t *testing.T) {
	server := serve(t, kubetest.Options{})
	for _, namespace := range []string{"a", "b", "namespaces"} {
		must.Get(server.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
		must.Get(server.Put(newPod(namespace, "web", "web")))
		must.Get(server.Put(newPod(namespace, "db", "db")))
	}
	web := labels.SelectorFromSet(labels.Set{"app": "web"})
	mark := func(text string) toolscache.TransformFunc {
		return func(object any) (any, error) {
			object.(client.Object).SetAnnotations(map[string]string{"by": text})
			return object, nil
		}
	}
	for name, test := range map[string]struct {
		pods int
		opts cache.Options
	}{
		"none":       {6, cache.Options{}},
		"namespaces": {4, cache.Options{DefaultNamespaces: map[string]cache.Config{"a": {}, "namespaces": {}}}},
		"labels":     {3, cache.Options{DefaultLabelSelector: web, DefaultTransform: mark("default")}},
		"fields":     {3, cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.name", "db")}},
		"no copies":  {6, cache.Options{DefaultUnsafeDisableDeepCopy: new(true)}},
		"own informer": {3, cache.Options{
			DefaultLabelSelector: web, DefaultTransform: mark("default"), NewInformer: toolscache.NewSharedIndexInformer,
		}},
		"by object": {4, cache.Options{
			DefaultNamespaces: map[string]cache.Config{"a": {Transform: mark("a")}},
			ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: web, Namespaces: map[string]cache.Config{
				"a": {LabelSelector: labels.Everything()}, cache.AllNamespaces: {Transform: mark("rest")},
			}}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stock, ours := started(t, cache.New, server.Config(), test.opts), started(t, ctrlcache.New, server.Config(), test.opts)
			for i, list := range append(listsOf(&corev1.PodList{}, "Pod"), listsOf(&corev1.NamespaceList{}, "Namespace")...) {
				got, want := contents(t, ours, list), contents(t, stock, list)
				if !equality.Semantic.DeepEqual(got, want) || (i < 3 && len(got) != test.pods) {
					t.Errorf("%T:\n got %v\nwant %v", list, got, want)
				}
			}
		})
	}
}

func TestTheGivenHTTPClientIsUsedAndBookmarksCanBeTurnedOff(t *testing.T) {
	server := serve(t, kubetest.Options{Token: "only the client has it"})
	must.Get(server.Put(newPod("a", "web", "web")))
	c := started(t, ctrlcache.New, &rest.Config{Host: server.Config().Host, BearerToken: "wrong"}, cache.Options{
		HTTPClient: must.Get(rest.HTTPClientFor(server.Config())), DefaultEnableWatchBookmarks: new(false),
	})
	if got := contents(t, c, &corev1.PodList{}); len(got) != 1 {
		t.Errorf("got %v", got)
	}
	watches := slices.DeleteFunc(server.Requests(), func(r kubetest.Request) bool { return r.Verb != kubetest.Watch })
	if len(watches) != 1 || watches[0].Query.Has("allowWatchBookmarks") {
		t.Errorf("the watches are %v", watches)
	}
}

func TestOnlyTheNamedFieldsAreKept(t *testing.T) {
	server := serve(t, kubetest.Options{})
	must.Get(server.Put(newPod("a", "web", "web")))
	only := map[client.Object][]string{&corev1.Pod{}: {"metadata.labels.app", "spec.containers.image"}}
	c := started(t, ctrlcache.With(ctrlcache.Options{Only: only}), server.Config(), cache.Options{})

	lists := listsOf(&corev1.PodList{}, "Pod")
	for _, list := range lists[:2] {
		var pod corev1.Pod
		must.OK(t, runtime.DefaultUnstructuredConverter.FromUnstructured(must.Get(runtime.DefaultUnstructuredConverter.ToUnstructured(contents(t, c, list)[0])), &pod))
		if pod.UID == "" || len(pod.Labels) != 1 || !equality.Semantic.DeepEqual(pod.Spec.Containers, []corev1.Container{{Image: "web:1"}}) {
			t.Errorf("%T has %v", list, &pod)
		}
		must.OK(t, c.List(t.Context(), list, client.MatchingLabels{"app": "web"}))
		if err := c.List(t.Context(), list, client.MatchingLabels{"tier": "front"}); err == nil || !strings.Contains(err.Error(), `label "tier"`) {
			t.Errorf("selecting by a label that is not kept gave %v", err)
		}
	}
	if must.OK(t, c.List(t.Context(), lists[2], client.MatchingLabels{"tier": "front"})); meta.LenList(lists[2]) != 1 {
		t.Errorf("the metadata is not whole: %v", lists[2])
	}
}

func TestATerminatingPodIsNotShownAsLive(t *testing.T) {
	server := serve(t, kubetest.Options{})
	pod := newPod("a", "web", "web")
	pod.DeletionTimestamp, pod.Finalizers = new(metav1.Now()), []string{"example.com/hold"}
	must.Get(server.Put(pod))
	only := map[client.Object][]string{&corev1.Pod{}: {"spec.nodeName"}}
	c := started(t, ctrlcache.With(ctrlcache.Options{Only: only}), server.Config(), cache.Options{})
	if got := contents(t, c, &corev1.PodList{})[0].(*corev1.Pod); got.DeletionTimestamp == nil || got.CreationTimestamp.IsZero() || len(got.Finalizers) != 1 {
		t.Errorf("the cache has %v", got.ObjectMeta)
	}
}

// The usual way to save memory once turned sharing off, and so cost memory.
func TestStrippingManagedFieldsDoesNotCostMemory(t *testing.T) {
	const pods = 1000
	server := serve(t, kubetest.Options{})
	for n := range pods {
		pod := newPod("a", fmt.Sprint("web-", n), "web")
		fields := &metav1.FieldsV1{}
		must.OK(t, fields.UnmarshalJSON([]byte(`{"f:status":{"f:`+strings.Repeat("a field ", 200)+`":{}}}`)))
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet", FieldsType: "FieldsV1", FieldsV1: fields}}
		size := corev1.ResourceList{"cpu": resource.MustParse("1"), "memory": resource.MustParse("1Gi")}
		for _, name := range []string{"app", "proxy"} {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: size, Limits: size}})
		}
		must.Get(server.Put(pod))
	}
	heap := func() int {
		var m goruntime.MemStats
		goruntime.GC()
		goruntime.GC()
		goruntime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	perPod := func(opts cache.Options) int {
		before := heap()
		must.Get(started(t, ctrlcache.New, server.Config(), opts).GetInformer(t.Context(), &corev1.Pod{}))
		return (heap() - before) / pods
	}
	// The first cache of each sort also pays for compiling its decoder, and for what the server encodes.
	stripping := cache.Options{DefaultTransform: cache.TransformStripManagedFields()}
	perPod(cache.Options{})
	perPod(stripping)
	if whole, stripped := perPod(cache.Options{}), perPod(stripping); stripped > whole {
		t.Errorf("a pod takes %d B whole, and %d B with TransformStripManagedFields", whole, stripped)
	}
}

func TestMistakesInOnlyAreRefusedBeforeAnyRequest(t *testing.T) {
	server := serve(t, kubetest.Options{})
	untyped := &unstructured.Unstructured{}
	untyped.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	for want, only := range map[string]map[client.Object][]string{
		"nodeNam":        {&corev1.Pod{}: {"spec.nodeNam"}},
		"hostNam":        {untyped: {"spec.hostNam"}},
		"spec..":         {&corev1.Pod{}: {"spec.."}},
		"no paths":       {&corev1.Pod{}: {}},
		"more than once": {&corev1.Pod{}: {"spec"}, untyped: {"status"}},
		"widget":         {&widget{}: {"spec"}},
		"nil":            {nil: {"spec"}},
	} {
		if _, err := ctrlcache.With(ctrlcache.Options{Only: only})(server.Config(), cache.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if requests := server.Requests(); len(requests) > 0 {
		t.Errorf("the server got %v", requests)
	}
}

// podsAndSecrets needs no discovery, whose connection would outlive a bubble.
func podsAndSecrets() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []string{"Pod", "PodList", "Secret"} {
		mapper.Add(corev1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	return mapper
}

// The connection is that of the manager's client, and yet the cache must get away from it.
func TestTheCacheLeavesABadConnection(t *testing.T) {
	for _, effect := range []kubetest.Effect{kubetest.Stall, kubetest.LoseStore} {
		synctest.Test(t, func(t *testing.T) {
			server := serve(t, kubetest.Options{InMemory: true})
			c := started(t, ctrlcache.New, server.Config(), likeAManager(server.Config()))
			must.Get(c.GetInformer(t.Context(), &corev1.Pod{}))
			defer server.Inject(kubetest.Fault{Effect: effect, Scope: kubetest.OpenConnections})()
			must.Get(server.Put(newPod("a", "web", "web")))
			time.Sleep(map[kubetest.Effect]time.Duration{kubetest.Stall: 2 * time.Minute, kubetest.LoseStore: 3 * time.Minute}[effect])
			if got := contents(t, c, &corev1.PodList{}); len(got) != 1 {
				t.Errorf("effect %d: got %v", effect, got)
			}
		})
	}
}

func TestACustomResourceCanBePartialToo(t *testing.T) {
	server := serve(t, kubetest.Options{Resources: []kubetest.Resource{{Group: "example.com", Kind: "Widget", Type: &widget{}}}})
	must.Get(server.Put(&widget{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: podCount{2}, Status: podCount{1}}))
	only := map[client.Object][]string{&widget{}: {"metadata.labels"}}
	c := started(t, ctrlcache.With(ctrlcache.Options{Only: only}), server.Config(), cache.Options{Scheme: widgetScheme(t)})
	if got := contents(t, c, &widgetList{})[0].(*widget); got.Name != "web" || got.Spec.Pods != 0 || got.Status.Pods != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestReadinessFollowsTheStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, kubetest.Options{InMemory: true})
		var reported atomic.Int32
		c := must.Get(ctrlcache.New(server.Config(), cache.Options{
			Mapper: podsAndSecrets(), DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", "prod"),
			DefaultWatchErrorHandler: func(context.Context, *toolscache.Reflector, error) { reported.Add(1) },
		}))
		ready := ctrlcache.Ready(c, 5*time.Minute)
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			if got := cmp.Or(ready(&http.Request{}), errors.New("ready")); !strings.HasPrefix(got.Error(), want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}

		must.Get(c.GetInformer(t.Context(), &corev1.Pod{}))
		expect(0, "the cache is not running")
		stop := start(t, c)
		expect(time.Second, "ready")
		server.Down()
		expect(4*time.Minute, "ready")
		expect(2*time.Minute, "the cache of pods in prod has been stale for")
		if reported.Load() == 0 {
			t.Error("the watch error handler was not told")
		}
		must.OK(t, server.Up())
		expect(time.Minute, "ready")

		server.Inject(kubetest.Fault{Code: http.StatusForbidden, Resource: "secrets"})
		must.Get(c.GetInformer(t.Context(), &corev1.Secret{}, cache.BlockUntilSynced(false)))
		expect(time.Minute, "the cache of secrets in prod has not synced: ")
		must.OK(t, c.RemoveInformer(t.Context(), &corev1.Secret{}))
		expect(0, "ready")
		stop()
		expect(time.Minute, "the cache is not running")
	})
}

func TestStatsHaveEachInformerUnderItsOwnName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(t, kubetest.Options{InMemory: true})
		must.Get(server.Put(newPod("a", "web", "web")))
		c := started(t, ctrlcache.New, server.Config(), cache.Options{
			Mapper: podsAndSecrets(), DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", "a"),
		})
		for _, list := range listsOf(&corev1.PodList{}, "Pod") {
			contents(t, c, list)
		}
		server.Inject(kubetest.Fault{Code: http.StatusForbidden, Resource: "secrets"})
		must.Get(c.GetInformer(t.Context(), &corev1.Secret{}, cache.BlockUntilSynced(false)))
		time.Sleep(time.Minute)

		stats := ctrlcache.Stats(c)
		for _, name := range []string{"pods in a", "pods in a (unstructured)", "pods in a (metadata)"} {
			if !stats[name].Health.OK() || stats[name].Added != 1 {
				t.Errorf("%s: %+v", name, stats[name])
			}
		}
		if err := stats["secrets in a"].Health.Err; !apierrors.IsForbidden(err) {
			t.Errorf("the health of secrets has the error %v", err)
		}
		must.OK(t, c.RemoveInformer(t.Context(), &corev1.Secret{}))
		if stats := ctrlcache.Stats(c); len(stats) != 3 {
			t.Errorf("after RemoveInformer the stats are %v", stats)
		}
	})
}

func TestAnotherCacheIsRefusedByTheClientAndTheCheck(t *testing.T) {
	cfg := serve(t, kubetest.Options{}).Config()
	stock := must.Get(cache.New(cfg, cache.Options{}))
	_, err := ctrlcache.NewClient(cfg, client.Options{Cache: &client.CacheOptions{Reader: stock}})
	for _, err := range []error{err, ctrlcache.Ready(stock, 0)(nil)} {
		if err == nil || !strings.Contains(err.Error(), "a cache from ctrlcache.New") {
			t.Errorf("got %v", err)
		}
	}
}
