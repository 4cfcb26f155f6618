package informer_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	metadatafake "k8s.io/client-go/metadata/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

// isOurs needs a factory that has been asked for the kind.
func isOurs(f informers.SharedInformerFactory, example runtime.Object) bool {
	_, ours := f.InformerFor(example, nil).(*informer.Informer)
	return ours
}

// eachKind calls visit with every result of a chain such as f.Core().V1().Pods().
func eachKind(v reflect.Value, path string, visit func(path string, kind reflect.Value)) {
	for method, call := range v.Methods() {
		switch {
		case method.Name == "Informer":
			visit(path, v)
			return
		case call.Type().NumIn() == 0 && call.Type().NumOut() == 1 && call.Type().Out(0).Kind() == reflect.Interface:
			eachKind(call.Call(nil)[0], path+"."+method.Name, visit)
		}
	}
}

func TestEveryKindOfTheFactoryRunsOnKubestream(t *testing.T) {
	clientset := kubernetes.NewForConfigOrDie(&rest.Config{Host: "https://127.0.0.1:1"}) // nothing is started
	byGroup, byResource := informer.NewFactory(clientset, 0), informer.NewFactory(clientset, 0)
	kinds := 0
	eachKind(reflect.ValueOf(&byGroup).Elem(), "", func(path string, kind reflect.Value) {
		lister, _ := kind.Type().MethodByName("Lister")
		list, _ := lister.Type.Out(0).MethodByName("List")
		example := reflect.New(list.Type.Out(0).Elem().Elem()).Interface().(runtime.Object)
		generated := kind.Interface().(interface {
			Informer() cache.SharedIndexInformer
		})
		if kube.ResourceOf(example).Group == "lifecycle.k8s.io" {
			informer.Use(generated) // client-go v0.34 lacks this group
		}
		generated.Informer()
		must.Get(byResource.ForResource(kube.ResourceOf(example).GroupVersionResource()))
		if kinds++; !isOurs(byGroup, example) || !isOurs(byResource, example) {
			t.Errorf("%s is ours: %t by its group, and %t by its resource", path, isOurs(byGroup, example), isOurs(byResource, example))
		}
	})
	if kinds < 100 {
		t.Errorf("found only %d kinds", kinds)
	}
	if _, err := byResource.ForResource(corev1.SchemeGroupVersion.WithResource("bindings")); err == nil {
		t.Error("there is an informer of bindings")
	}
}

func TestTheOtherConstructorsRunOnKubestream(t *testing.T) {
	cfg := &rest.Config{Host: "https://127.0.0.1:1"} // nothing is started
	stock := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(cfg), 0)
	informer.Use(stock.Core().V1().Nodes())
	for name, i := range map[string]cache.SharedIndexInformer{
		"generated": stock.InformerFor(&corev1.Node{}, nil),
		"dynamic":   informer.NewDynamicFactory(dynamic.NewForConfigOrDie(cfg), 0, "", nil).ForResource(podResource).Informer(),
		"metadata":  informer.NewMetadataFactory(metadata.NewForConfigOrDie(cfg), 0, "", nil).ForResource(podResource).Informer(),
	} {
		if _, ours := i.(*informer.Informer); !ours {
			t.Errorf("the %s factory has a %T", name, i)
		}
	}
}

func TestTheNamespaceOfAFactoryHolds(t *testing.T) {
	simulate(t, func(r *rig) {
		other := pod("other", "1")
		other.Namespace = "dev"
		r.put(pod("a", "1"), pod("b", "hidden"), other)
		must.Get(r.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{"state": "1"}}}))
		for _, way := range []string{"NewFactory", "Use on it", "Use on a stock factory"} {
			newFactory := pick(way == "Use on a stock factory", informer.NewFactory, informers.NewSharedInformerFactoryWithOptions)
			f := newFactory(r.clientset(), resync, informers.WithNamespace("prod"),
				informers.WithTweakListOptions(func(opts *metav1.ListOptions) { opts.LabelSelector = "state=1" }))
			if way != "NewFactory" {
				informer.Use(f.Core().V1().Pods(), informer.Options{Only: "metadata.labels"})
				informer.Use(f.Core().V1().Nodes(), informer.Options{Share: true})
			}
			pods, nodes := f.Core().V1().Pods().Lister(), f.Core().V1().Nodes().Lister()
			r.start(f)
			f.WaitForCacheSync(r.t.Context().Done())
			if got := must.Get(pods.List(labels.Everything())); len(got) != 1 || got[0].Name != "a" || kube.IsPartial(got[0]) == (way == "NewFactory") {
				r.t.Errorf("%s: the factory lists %v", way, got)
			}
			must.Get(nodes.Get("n1")) // which has no namespace
		}
	})
}

// A later release of client-go may add any option that selects objects, as v0.36 added shards.
func TestAListOptionThatTheStreamDoesNotKnowIsSent(t *testing.T) {
	if _, exists := reflect.TypeFor[metav1.ListOptions]().FieldByName("ShardSelector"); !exists {
		t.Skip("this release of client-go has no such option")
	}
	simulate(t, func(r *rig) {
		const shard = "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')"
		f := informer.NewFactory(r.clientset(), resync, informers.WithTweakListOptions(func(opts *metav1.ListOptions) {
			reflect.ValueOf(opts).Elem().FieldByName("ShardSelector").SetString(shard)
		}))
		r.listen(f.Core().V1().Pods().Informer())
		r.start(f)
		r.expect("")
		if got := r.Requests()[0].Query.Get("shardSelector"); got != shard {
			r.t.Errorf("the request has the shard %q", got)
		}
	})
}

// oneNamespace is a wrapper that changes what a clientset answers.
type (
	oneNamespace     struct{ kubernetes.Interface }
	oneNamespaceCore struct{ typedcore.CoreV1Interface }
	oneNamespacePods struct{ typedcore.PodInterface }
)

func (c oneNamespace) CoreV1() typedcore.CoreV1Interface {
	return oneNamespaceCore{c.Interface.CoreV1()}
}

func (c oneNamespaceCore) Pods(string) typedcore.PodInterface {
	return &oneNamespacePods{c.CoreV1Interface.Pods("prod")}
}

func TestAFakeOrAWrappedClientIsNotBypassed(t *testing.T) {
	simulate(t, func(r *rig) {
		other := pod("other", "1")
		other.Namespace = "dev"
		r.put(pod("a", "1"), other)
		for _, client := range []kubernetes.Interface{fake.NewClientset(pod("a", "1")), oneNamespace{r.clientset()}} {
			for _, f := range []informers.SharedInformerFactory{informer.NewFactory(client, resync), informers.NewSharedInformerFactory(client, resync)} {
				r.listen(informer.Use(f.Core().V1().Pods()).Informer())
				r.start(f)
				r.expect("list a=1")
			}
		}

		objects := informer.NewDynamicFactory(dynamicfake.NewSimpleDynamicClient(scheme.Scheme, pod("a", "1")), resync, "", nil)
		r.listen(objects.ForResource(podResource).Informer())
		r.start(objects)
		r.expect("list a=1")

		names := informer.NewMetadataFactory(metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme()), resync, "", nil)
		if _, ours := names.ForResource(podResource).Informer().(*informer.Informer); ours {
			r.t.Error("the fake metadata client is bypassed")
		}
	})
}

func TestAnInformerOfTheUsersOwnIsKept(t *testing.T) {
	simulate(t, func(r *rig) {
		f := informer.NewFactory(r.clientset(), resync)
		own := cache.NewSharedIndexInformer(&cache.ListWatch{}, &corev1.Pod{}, resync, nil)
		f.InformerFor(&corev1.Pod{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return own })
		if got := must.Get(f.ForResource(podResource)).Informer().GetStore(); got != own.GetStore() {
			r.t.Error("the factory has replaced the user's informer")
		}
	})
}

func TestADynamicFactorysTransformMayReturnAnotherType(t *testing.T) {
	simulate(t, func(r *rig) {
		f := informer.NewDynamicFactory(dynamic.NewForConfigOrDie(r.Config()), resync, "", nil)
		i := f.ForResource(podResource).Informer()
		r.check(i.SetTransform(func(object any) (any, error) {
			return pod(object.(metav1.Object).GetName(), object.(metav1.Object).GetLabels()["state"]+"!"), nil
		}))
		r.listen(i)
		r.put(pod("a", "1"))
		r.start(f)
		r.expect("list a=1!")
		r.put(pod("a", "2"))
		r.expect("update a=2!")
		if stored, _, _ := i.GetStore().GetByKey("prod/a"); stored.(*corev1.Pod).Name != "a" || i.LastSyncResourceVersion() != r.Version() {
			r.t.Errorf("the store has %v, at version %q of %s", stored, i.LastSyncResourceVersion(), r.Version())
		}
	})
}

func TestAGenericFactoryStartsEachInformerOnce(t *testing.T) {
	simulate(t, func(r *rig) {
		r.put(pod("a", "1"))
		nodes, secrets := corev1.SchemeGroupVersion.WithResource("nodes"), corev1.SchemeGroupVersion.WithResource("secrets")
		f := informer.NewDynamicFactory(dynamic.NewForConfigOrDie(r.Config()), resync, "", nil)
		pods, stop := f.ForResource(podResource), make(chan struct{})
		f.Start(stop)
		f.ForResource(nodes)
		if synced := f.WaitForCacheSync(stop); len(synced) != 1 || !synced[podResource] {
			r.t.Errorf("synced: %v", synced)
		}
		must.Get(pods.Lister().ByNamespace("prod").Get("a"))
		f.Start(stop)
		if synced := f.WaitForCacheSync(stop); !synced[podResource] || !synced[nodes] {
			r.t.Errorf("synced: %v", synced)
		}
		close(stop)
		f.Shutdown()
		f.ForResource(secrets)
		f.Start(r.t.Context().Done())
		if _, started := f.WaitForCacheSync(stop)[secrets]; started || !pods.Informer().IsStopped() {
			r.t.Error("the factory runs after Shutdown")
		}
	})
}

// bridged switches a generated factory without a change to the code that uses it.
type bridged struct {
	informers.SharedInformerFactory
}

func (b bridged) Core() core.Interface {
	return informer.UseGroup(b.SharedInformerFactory.Core(), core.New)
}

func TestAWholeGroupIsSwitchedAndOnlyItsUsedKindsRun(t *testing.T) {
	simulate(t, func(r *rig) {
		other := pod("other", "1")
		other.Namespace = "dev"
		r.put(pod("a", "1"), other)
		for client, want := range map[kubernetes.Interface]bool{r.clientset(): true, fake.NewClientset(pod("a", "1"), other): false} {
			f := bridged{informers.NewSharedInformerFactoryWithOptions(client, resync, informers.WithNamespace("prod"))}
			r.listen(f.Core().V1().Pods().Informer())
			f.Core().V1().Nodes().Informer()
			r.start(f)
			r.expect("list a=1")
			if synced := f.WaitForCacheSync(r.t.Context().Done()); len(synced) != 2 || isOurs(f, &corev1.Pod{}) != want || isOurs(f, &corev1.Node{}) != want {
				r.t.Errorf("with a %T, %v have synced, and pods are ours: %t", client, synced, isOurs(f, &corev1.Pod{}))
			}
		}
	})
}

func TestOneLineAtTheStartNamesEachKind(t *testing.T) {
	var log textLog
	klog.SetLogger(funcr.New(func(_, line string) { log.add(line) }, funcr.Options{}))
	defer klog.SetLogger(logr.Discard())
	simulate(t, func(r *rig) {
		f := informer.NewFactory(r.clientset(), resync)
		f.Core().V1().Pods().Informer()
		f.Apps().V1().Deployments().Informer()
		f.InformerFor(&corev1.Node{}, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
			return coreinformers.NewNodeInformer(client, resync, nil)
		})
		r.start(f)
		r.start(f)
	})
	lines := slices.DeleteFunc(log.texts, func(line string) bool { return !strings.Contains(line, "ubestream") })
	if want := `"onKubestream"=["deployments.apps" "pods"] "stock"={"nodes"="the program has made`; len(lines) != 1 || !strings.Contains(lines[0], want) {
		t.Errorf("the log has %q", lines)
	}
}
