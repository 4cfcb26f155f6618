package informer_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/test/rig/differential"
	"github.com/kubestream/kubestream/test/rig/must"
)

var seeds = flag.Int("seeds", 8, "how many scripts the differential test plays for each constructor")

var podResource = corev1.SchemeGroupVersion.WithResource("pods")

// settings are the options that both sides get. Eight seeds in a row give every combination.
type settings struct {
	namespace, labels, fields string
	transform                 cache.TransformFunc
}

func settingsOf(seed int) (s settings) {
	if seed&1 != 0 {
		s.namespace = "a"
	}
	if seed&2 != 0 {
		s.labels, s.fields = "app=web", "spec.nodeName=n1"
	}
	if seed&4 != 0 {
		s.transform = func(object any) (any, error) {
			object.(metav1.Object).SetManagedFields(nil)
			if pod, ok := object.(*corev1.Pod); ok {
				pod.Spec.Containers[0].Name = pod.Name
			}
			return object, nil
		}
	}
	return s
}

func (s settings) tweak(opts *metav1.ListOptions) {
	opts.LabelSelector, opts.FieldSelector = s.labels, s.fields
}

func (s settings) options() []informers.SharedInformerOption {
	return []informers.SharedInformerOption{
		informers.WithNamespace(s.namespace), informers.WithTweakListOptions(s.tweak), informers.WithTransform(s.transform),
		informers.WithCustomResyncConfig(map[metav1.Object]time.Duration{&corev1.Pod{}: differential.Resync}),
	}
}

func pick[T any](ours bool, stock, bridge T) T {
	if ours {
		return bridge
	}
	return stock
}

func (r *rig) sideOf(f startable, i cache.SharedIndexInformer) differential.Side {
	r.start(f)
	lister := cache.NewGenericLister(i.GetIndexer(), podResource.GroupResource())
	return differential.Side{Handle: i.AddEventHandler, Unhandle: i.RemoveEventHandler, Read: func() (all []runtime.Object, err error) {
		for _, namespace := range []string{"a", "b", "c"} {
			all = append(all, must.Get(lister.ByNamespace(namespace).List(labels.Everything()))...)
		}
		return all, nil
	}}
}

var constructors = map[string]func(r *rig, s settings, ours bool) differential.Side{
	"factory": func(r *rig, s settings, ours bool) differential.Side {
		f := pick(ours, informers.NewSharedInformerFactoryWithOptions, informer.NewFactory)(r.clientset(), time.Hour, s.options()...)
		return r.sideOf(f, f.Core().V1().Pods().Informer())
	},
	"generated": func(r *rig, s settings, ours bool) differential.Side {
		f := informers.NewSharedInformerFactoryWithOptions(r.clientset(), time.Hour, s.options()...)
		if ours {
			informer.Use(f.Core().V1().Pods())
		}
		return r.sideOf(f, f.Core().V1().Pods().Informer())
	},
	"dynamic": func(r *rig, s settings, ours bool) differential.Side {
		build := pick(ours, dynamicinformer.NewFilteredDynamicSharedInformerFactory, informer.NewDynamicFactory)
		f := build(dynamic.NewForConfigOrDie(r.Config()), differential.Resync, s.namespace, s.tweak)
		r.check(f.ForResource(podResource).Informer().SetTransform(s.transform))
		return r.sideOf(f, f.ForResource(podResource).Informer())
	},
	"metadata": func(r *rig, s settings, ours bool) differential.Side {
		build := pick(ours, metadatainformer.NewFilteredSharedInformerFactory, informer.NewMetadataFactory)
		f := build(metadata.NewForConfigOrDie(r.Config()), differential.Resync, s.namespace, s.tweak)
		r.check(f.ForResource(podResource).Informer().SetTransform(func(object any) (any, error) {
			object.(*metav1.PartialObjectMetadata).TypeMeta = metav1.TypeMeta{} // stock's differs between a list and a watch
			return object, nil
		}))
		return r.sideOf(f, f.ForResource(podResource).Informer())
	},
	"adapted": func(r *rig, s settings, ours bool) differential.Side {
		build := func(client kubernetes.Interface) cache.ListerWatcher {
			return cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(), "pods", s.namespace, s.tweak)
		}
		lw := pick[cache.ListerWatcher](ours, build(r.clientset()), informer.AdaptListWatch(r.clientset(), build))
		f := informers.NewSharedInformerFactoryWithOptions(nil, 0, informers.WithTransform(s.transform))
		return r.sideOf(f, f.InformerFor(&corev1.Pod{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return cache.NewSharedIndexInformer(lw, &corev1.Pod{}, differential.Resync, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		}))
	},
	"reflector": func(r *rig, s settings, ours bool) differential.Side {
		store := cache.NewStore(cache.MetaNamespaceKeyFunc, cache.WithTransformer(s.transform))
		stock := cache.NewFilteredListWatchFromClient(r.clientset().CoreV1().RESTClient(), "pods", s.namespace, s.tweak)
		bridge := informer.NewListWatch(r.clientset().CoreV1().Pods(s.namespace), s.tweak)
		r.runReflector(cache.NewReflector(pick[cache.ListerWatcher](ours, stock, bridge), &corev1.Pod{}, store, differential.Resync))
		return differential.Side{Read: func() (all []runtime.Object, err error) {
			for _, object := range store.List() {
				all = append(all, object.(runtime.Object))
			}
			return all, nil
		}}
	},
}

func TestHandlersAndReadersSeeWhatTheyDoWithStock(t *testing.T) {
	for name, build := range constructors {
		for seed := range *seeds {
			if testing.Short() && seed%4 != 0 {
				continue
			}
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				simulate(t, func(r *rig) {
					script := differential.New(r.t, r.Server, uint64(seed))
					script.Play(build(r, settingsOf(seed), false), build(r, settingsOf(seed), true))
				})
			})
		}
	}
}
