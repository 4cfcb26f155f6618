package ctrlcache

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/ctrlcache/internal/packed"
	"github.com/kubestream/kubestream/contrib/informer"
)

// A packedInformer is an informer whose store has stand-ins, as the stock cache sees it. See package packed.
//
// Only controller-runtime's own code may get a stand-in: a reader that is about to copy it, and a handler that only
// enqueues its name. All other ways out give real objects: other handlers, index functions, the store itself, and reads that take no copy.
type packedInformer struct {
	*informer.Informer
	packer *packed.Packer

	// uncopied is set for good once the program reads this kind without a copy. Unpacking for each
	// such read would be far slower than a stock cache, so from then on the objects stay decoded.
	uncopied *atomic.Bool
}

func newPackedInformer(source informer.Source, resync time.Duration, indexers toolscache.Indexers, uncopied *atomic.Bool) packedInformer {
	packer := &packed.Packer{}
	source.Pack = func(object runtime.Object) runtime.Object {
		if uncopied.Load() {
			return object
		}
		return packer.Pack(object)
	}
	// The index of namespaces can read a stand-in.
	wrapped := unpackingIndexers(indexers)
	if index, exists := indexers[toolscache.NamespaceIndex]; exists {
		wrapped[toolscache.NamespaceIndex] = index
	}
	return packedInformer{source.New(resync, wrapped), packer, uncopied}
}

func (i packedInformer) SetTransform(transform toolscache.TransformFunc) error {
	if err := i.Informer.SetTransform(transform); err != nil {
		return err
	}
	i.packer.Borrows = transform != nil // it may give several objects the same map
	return nil
}

func (i packedInformer) GetIndexer() toolscache.Indexer {
	return packedIndexer{i.Informer.GetIndexer(), i.uncopied}
}

func (i packedInformer) GetStore() toolscache.Store { return i.GetIndexer() }

func (i packedInformer) AddIndexers(indexers toolscache.Indexers) error {
	return i.Informer.AddIndexers(unpackingIndexers(indexers))
}

func (i packedInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.Informer.AddEventHandler(unpacking(handler))
}

func (i packedInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, resync time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.Informer.AddEventHandlerWithResyncPeriod(unpacking(handler), resync)
}

func (i packedInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.Informer.AddEventHandlerWithOptions(unpacking(handler), options)
}

// A programsInformer is the informer as the program sees it. Code that asks for its store reads without a copy.
type programsInformer struct{ packedInformer }

func (i programsInformer) GetIndexer() toolscache.Indexer {
	i.uncopied.Store(true)
	return i.packedInformer.GetIndexer()
}

func (i programsInformer) GetStore() toolscache.Store { return i.GetIndexer() }

func unpacking(handler toolscache.ResourceEventHandler) toolscache.ResourceEventHandler {
	if onlyEnqueues(handler) {
		return handler
	}
	return unpackingHandler{handler}
}

// An unpackingHandler gets no tombstones, since the informer has opened them.
type unpackingHandler struct {
	handler toolscache.ResourceEventHandler
}

func (h unpackingHandler) OnAdd(object any, inInitialList bool) {
	h.handler.OnAdd(packed.ForEvent(object), inInitialList)
}

func (h unpackingHandler) OnUpdate(old, current any) {
	h.handler.OnUpdate(packed.ForEvent(old), packed.ForEvent(current))
}

func (h unpackingHandler) OnDelete(object any) { h.handler.OnDelete(packed.ForEvent(object)) }

func unpackingIndexers(indexers toolscache.Indexers) toolscache.Indexers {
	wrapped := toolscache.Indexers{}
	for name, index := range indexers {
		wrapped[name] = func(object any) ([]string, error) { return index(packed.ForEvent(object)) }
	}
	return wrapped
}

// A packedIndexer gives real objects once the program reads without a copy.
type packedIndexer struct {
	toolscache.Indexer
	uncopied *atomic.Bool
}

func (x packedIndexer) one(object any) any {
	if x.uncopied.Load() {
		return packed.Kept(object)
	}
	return object
}

func (x packedIndexer) all(objects []any) []any {
	if x.uncopied.Load() {
		for n, object := range objects {
			objects[n] = packed.Kept(object)
		}
	}
	return objects
}

func (x packedIndexer) Get(like any) (object any, exists bool, err error) {
	object, exists, err = x.Indexer.Get(like)
	return x.one(object), exists, err
}

func (x packedIndexer) GetByKey(key string) (object any, exists bool, err error) {
	object, exists, err = x.Indexer.GetByKey(key)
	return x.one(object), exists, err
}

func (x packedIndexer) List() []any { return x.all(x.Indexer.List()) }

func (x packedIndexer) Index(name string, like any) ([]any, error) {
	objects, err := x.Indexer.Index(name, like)
	return x.all(objects), err
}

func (x packedIndexer) ByIndex(name, value string) ([]any, error) {
	objects, err := x.Indexer.ByIndex(name, value)
	return x.all(objects), err
}

func (x packedIndexer) AddIndexers(indexers toolscache.Indexers) error {
	return x.Indexer.AddIndexers(unpackingIndexers(indexers))
}
