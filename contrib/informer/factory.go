package informer

import (
	"cmp"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/internalinterfaces"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
)

// NewFactory takes the place of informers.NewSharedInformerFactory and of
// informers.NewSharedInformerFactoryWithOptions. It has the same arguments, and all the options
// hold. Requests go through the HTTP client of the clientset.
//
// If client is not a *kubernetes.Clientset, as with a fake or a wrapper, the result is a stock
// factory. An API group that client-go v0.34 lacks runs on kubestream through ForResource or [Use].
//
// For a kind that has been asked for, InformerFor returns an [*Informer], which has its Stats.
func NewFactory(client kubernetes.Interface, resync time.Duration, options ...informers.SharedInformerOption) informers.SharedInformerFactory {
	stock := informers.NewSharedInformerFactoryWithOptions(client, resync, options...)
	if plain, _ := client.(*kubernetes.Clientset); plain == nil {
		staysStock(client, fmt.Errorf("%T is not client-go's own clientset", client))
		return stock
	}
	pods, err := sourceOfKind(client, &corev1.Pod{}, stock)
	if err != nil {
		staysStock(client, err)
		return stock
	}
	return &factory{SharedInformerFactory: stock, client: client, scope: scope{pods.Query.Namespace, pods.tweak}}
}

// A factory gives the stock factory an informer of ours for each kind, just before that would make its own.
type factory struct {
	informers.SharedInformerFactory
	client    kubernetes.Interface
	scope     scope
	resources sync.Map // has the arguments of ForResource that have been dealt with
}

// switching is the factory as the generated code of each kind sees it.
type switching struct{ *factory }

func (s switching) InformerFor(example runtime.Object, stock internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	return s.SharedInformerFactory.InformerFor(example, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		source, err := sourceOfKind(client, example, s.SharedInformerFactory)
		if err != nil {
			staysStock(client, err)
			return stock(client, resync)
		}
		return source.inFactory(s.SharedInformerFactory, resync)
	})
}

// InformerFor is called by the user's code, whose informer is kept. One from a Source gets the factory's scope.
func (f *factory) InformerFor(example runtime.Object, newInformer internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	return f.SharedInformerFactory.InformerFor(example, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		made := newInformer(client, resync)
		if ours, ok := made.(*Informer); ok && ours.source != nil {
			ours.source.tweak = f.scope.tweak
			if _, namespaced, err := typedClient(client, reflect.TypeOf(example)); namespaced || err != nil {
				ours.source.Query.Namespace = cmp.Or(ours.source.Query.Namespace, f.scope.namespace)
			}
		}
		return made
	})
}

func (f *factory) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	if _, done := f.resources.Load(resource); !done {
		f.switchResource(resource)
		f.resources.Store(resource, true)
	}
	return f.SharedInformerFactory.ForResource(resource)
}

// switchResource does nothing for a resource that the stock factory will refuse.
func (f *factory) switchResource(resource schema.GroupVersionResource) {
	example := builtInType(resource)
	if example == nil {
		return
	}
	if source, err := sourceOfKind(f.client, example, f.SharedInformerFactory); err == nil {
		f.SharedInformerFactory.InformerFor(example, func(_ kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
			return source.inFactory(f.SharedInformerFactory, resync)
		})
	}
}

// builtInType returns an empty object of a resource of Kubernetes itself, or nil for any other.
// Programs add their own types to client-go's scheme, so it is not enough to be in there.
func builtInType(resource schema.GroupVersionResource) runtime.Object {
	for _, kind := range scheme.Scheme.KnownTypes(resource.GroupVersion()) {
		if example := reflect.New(kind).Interface().(runtime.Object); kube.ResourceOf(example).GroupVersionResource() == resource {
			return example
		}
	}
	return nil
}
