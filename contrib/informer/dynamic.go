package informer

import (
	"fmt"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/metadata/metadatalister"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
)

// NewDynamicFactory takes the place of dynamicinformer.NewFilteredDynamicSharedInformerFactory.
// The namespace may be empty, and tweak may be nil. Each informer is an [*Informer].
// If client is a fake or a wrapper, the result is a stock factory.
func NewDynamicFactory(client dynamic.Interface, resync time.Duration, namespace string, tweak dynamicinformer.TweakListOptionsFunc) dynamicinformer.DynamicSharedInformerFactory {
	plain, _ := client.(*dynamic.DynamicClient)
	f, err := newGenericFactory(plain, &unstructured.Unstructured{}, resync, scope{namespace, tweak})
	if err != nil {
		staysStock(client, err)
		return dynamicinformer.NewFilteredDynamicSharedInformerFactory(client, resync, namespace, tweak)
	}
	f.lister = func(indexer cache.Indexer, resource schema.GroupVersionResource) cache.GenericLister {
		return dynamiclister.NewRuntimeObjectShim(dynamiclister.New(indexer, resource))
	}
	return f
}

// NewMetadataFactory takes the place of metadatainformer.NewFilteredSharedInformerFactory, and is
// otherwise like [NewDynamicFactory]. For a transform, call SetTransform on each informer.
func NewMetadataFactory(client metadata.Interface, resync time.Duration, namespace string, tweak metadatainformer.TweakListOptionsFunc) metadatainformer.SharedInformerFactory {
	plain, _ := client.(*metadata.Client)
	f, err := newGenericFactory(plain, &metav1.PartialObjectMetadata{}, resync, scope{namespace, tweak})
	if err != nil {
		staysStock(client, err)
		return metadatainformer.NewFilteredSharedInformerFactory(client, resync, namespace, tweak)
	}
	f.lister = func(indexer cache.Indexer, resource schema.GroupVersionResource) cache.GenericLister {
		return metadatalister.NewRuntimeObjectShim(metadatalister.New(indexer, resource))
	}
	return f
}

// A genericFactory is a dynamic or a metadata factory. The stock ones cannot be given an informer.
type genericFactory struct {
	source Source
	resync time.Duration
	lister func(cache.Indexer, schema.GroupVersionResource) cache.GenericLister

	running      sync.WaitGroup
	mu           sync.Mutex
	all, started map[schema.GroupVersionResource]genericInformer
	shutDown     bool
}

type genericInformer struct {
	informer *Informer
	lister   cache.GenericLister
}

func (g genericInformer) Informer() cache.SharedIndexInformer { return g.informer }
func (g genericInformer) Lister() cache.GenericLister         { return g.lister }

func newGenericFactory[C any](client *C, example runtime.Object, resync time.Duration, in scope) (*genericFactory, error) {
	if client == nil {
		return nil, fmt.Errorf("the client is not client-go's own %T", client)
	}
	inner, err := private[rest.Interface](client, "client")
	if err != nil {
		return nil, err
	}
	s, err := sourceOfClient(inner)
	s.Resource.Type, s.Query.Namespace, s.tweak = example, in.namespace, in.tweak
	return &genericFactory{source: s, resync: resync, all: map[schema.GroupVersionResource]genericInformer{}}, err
}

func (f *genericFactory) ForResource(resource schema.GroupVersionResource) informers.GenericInformer {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, exists := f.all[resource]; !exists {
		s := f.source
		s.Resource = kube.Resource{Group: resource.Group, Version: resource.Version, Name: resource.Resource, Type: s.Resource.Type}
		i := s.New(f.resync, byNamespace())
		f.all[resource] = genericInformer{i, f.lister(i.GetIndexer(), resource)}
	}
	return f.all[resource]
}

func (f *genericFactory) Start(stop <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.shutDown {
		return
	}
	for resource, g := range f.all {
		if _, started := f.started[resource]; !started {
			f.running.Go(func() { g.informer.Run(stop) })
		}
	}
	f.started = maps.Clone(f.all)
}

func (f *genericFactory) WaitForCacheSync(stop <-chan struct{}) map[schema.GroupVersionResource]bool {
	f.mu.Lock()
	started := f.started
	f.mu.Unlock()
	synced := map[schema.GroupVersionResource]bool{}
	for resource, g := range started {
		synced[resource] = cache.WaitForCacheSync(stop, g.informer.HasSynced)
	}
	return synced
}

func (f *genericFactory) Shutdown() {
	f.mu.Lock()
	f.shutDown = true
	f.mu.Unlock()
	f.running.Wait()
}
