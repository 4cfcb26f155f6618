package informer

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
)

// The stock dynamic and metadata factories cannot be given an informer. They are given a client instead,
// whose List and Watch are those of a driver. So every method of theirs works, also one that a later client-go adds.

// NewDynamicFactory takes the place of dynamicinformer.NewFilteredDynamicSharedInformerFactory.
// The namespace may be empty, and tweak may be nil. Each informer is an [*Informer].
// If client is a fake or a wrapper, the result is a stock factory.
func NewDynamicFactory(client dynamic.Interface, resync time.Duration, namespace string, tweak dynamicinformer.TweakListOptionsFunc) dynamicinformer.DynamicSharedInformerFactory {
	kinds := newGenericKinds[dynamic.DynamicClient](client, &unstructured.Unstructured{}, namespace)
	if kinds == nil {
		return dynamicinformer.NewFilteredDynamicSharedInformerFactory(client, resync, namespace, tweak)
	}
	return dynamicFactory{dynamicinformer.NewFilteredDynamicSharedInformerFactory(dynamicClient{Interface: client, kinds: kinds}, resync, namespace, tweak), kinds}
}

// NewMetadataFactory takes the place of metadatainformer.NewFilteredSharedInformerFactory, and is
// otherwise like [NewDynamicFactory]. For a transform, call SetTransform on each informer.
func NewMetadataFactory(client metadata.Interface, resync time.Duration, namespace string, tweak metadatainformer.TweakListOptionsFunc) metadatainformer.SharedInformerFactory {
	kinds := newGenericKinds[metadata.Client](client, &metav1.PartialObjectMetadata{}, namespace)
	if kinds == nil {
		return metadatainformer.NewFilteredSharedInformerFactory(client, resync, namespace, tweak)
	}
	return metadataFactory{metadatainformer.NewFilteredSharedInformerFactory(metadataClient{Interface: client, kinds: kinds}, resync, namespace, tweak), kinds}
}

// genericKinds has the informers of a dynamic or a metadata factory.
type genericKinds struct {
	source Source // all but the resource's name
	log    startLog

	mu         sync.Mutex
	byResource map[schema.GroupVersionResource]*Informer
}

// newGenericKinds returns nil if the factory must stay stock, as it must unless client is a *Plain.
func newGenericKinds[Plain any](client any, example runtime.Object, namespace string) *genericKinds {
	s, err := sourceOfPlain[Plain](client)
	if err != nil {
		logChoice("the whole factory", s, err, 0)
		return nil
	}
	s.Resource.Type, s.Query.Namespace = example, namespace
	return &genericKinds{source: s, byResource: map[schema.GroupVersionResource]*Informer{}}
}

func sourceOfPlain[Plain any](client any) (Source, error) {
	if err := checkPlain[Plain](client); err != nil {
		return Source{}, err
	}
	inner, err := private[rest.Interface](client, "client")
	if err != nil {
		return Source{}, err
	}
	return sourceOfClient(inner)
}

// wrap returns what stock returns, with an Informer around its informer. That exists before the stock one can start.
func (k *genericKinds) wrap(resource schema.GroupVersionResource, stock func(schema.GroupVersionResource) informers.GenericInformer) informers.GenericInformer {
	k.mu.Lock()
	defer k.mu.Unlock()
	generic := stock(resource)
	i := k.byResource[resource]
	if i == nil {
		s := k.source
		s.Resource = kube.Resource{Group: resource.Group, Version: resource.Version, Name: resource.Resource, Type: s.Resource.Type}
		i = s.unbuilt()
		if _, isDynamic := s.Resource.Type.(*unstructured.Unstructured); isDynamic {
			i.adoptDynamic(generic.Informer())
		} else {
			i.adopt(generic.Informer(), s.Resource.Type)
		}
		k.byResource[resource] = i
		k.log.note(s.Resource.String(), nil)
	}
	return genericInformer{generic, i}
}

// driver is called when an informer runs, so it is also the moment to log.
func (k *genericKinds) driver(resource schema.GroupVersionResource) *driver {
	k.log.write()
	k.mu.Lock()
	defer k.mu.Unlock()
	return &k.byResource[resource].driver
}

type genericInformer struct {
	informers.GenericInformer
	informer *Informer
}

func (g genericInformer) Informer() cache.SharedIndexInformer { return g.informer }

// listOf returns the objects of a driver's list as values, which is how a typed list has them.
func listOf[T any](ctx context.Context, d *driver, opts metav1.ListOptions) (items []T, version string, err error) {
	objects, version, err := d.list(ctx, opts)
	items = make([]T, 0, len(objects))
	for _, object := range objects {
		item, ok := any(object).(*T)
		if !ok {
			return nil, "", fmt.Errorf("informer: an object is unreadable, and a list cannot carry its last state, which is a %T", object)
		}
		items = append(items, *item)
	}
	return items, version, err
}

type dynamicFactory struct {
	dynamicinformer.DynamicSharedInformerFactory
	kinds *genericKinds
}

func (f dynamicFactory) ForResource(resource schema.GroupVersionResource) informers.GenericInformer {
	return f.kinds.wrap(resource, f.DynamicSharedInformerFactory.ForResource)
}

type dynamicClient struct {
	dynamic.Interface
	listsFirst
	kinds *genericKinds
}

func (c dynamicClient) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return dynamicResource{c.Interface.Resource(resource), c.kinds.driver(resource)}
}

type dynamicResource struct {
	dynamic.NamespaceableResourceInterface
	driver *driver
}

func (r dynamicResource) Namespace(string) dynamic.ResourceInterface { return r }

func (r dynamicResource) List(ctx context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	items, version, err := listOf[unstructured.Unstructured](ctx, r.driver, opts)
	list := &unstructured.UnstructuredList{Items: items}
	list.SetResourceVersion(version)
	return list, err
}

func (r dynamicResource) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return r.driver.watch(ctx, opts)
}

type metadataFactory struct {
	metadatainformer.SharedInformerFactory
	kinds *genericKinds
}

func (f metadataFactory) ForResource(resource schema.GroupVersionResource) informers.GenericInformer {
	return f.kinds.wrap(resource, f.SharedInformerFactory.ForResource)
}

type metadataClient struct {
	metadata.Interface
	listsFirst
	kinds *genericKinds
}

func (c metadataClient) Resource(resource schema.GroupVersionResource) metadata.Getter {
	return metadataResource{c.Interface.Resource(resource), c.kinds.driver(resource)}
}

type metadataResource struct {
	metadata.Getter
	driver *driver
}

func (r metadataResource) Namespace(string) metadata.ResourceInterface { return r }

func (r metadataResource) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	items, version, err := listOf[metav1.PartialObjectMetadata](ctx, r.driver, opts)
	return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: version}, Items: items}, err
}

func (r metadataResource) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return r.driver.watch(ctx, opts)
}
