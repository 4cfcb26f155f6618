// Package informer runs client-go's informers on kubestream. Existing listers, indexers,
// handlers, resyncs and transforms work unchanged, since each informer is client-go's own.
// Only its list and watch are replaced.
//
//	in place of                                              call
//	informers.NewSharedInformerFactoryWithOptions            NewFactory
//	an API group of a generated factory                      UseGroup
//	one kind of any factory                                  Use
//	dynamicinformer.NewFilteredDynamicSharedInformerFactory  NewDynamicFactory
//	metadatainformer.NewFilteredSharedInformerFactory        NewMetadataFactory
//	a cache.ListWatch of your own, or a client's Watch       NewListWatch, AdaptListWatch
//	cache.NewSharedIndexInformer                             Source.New, or New for your own pipeline
//
// Objects share nothing that can be edited, unless you set [Options.Share]. These things differ from a stock informer:
//
//   - An object that was recreated under its name is a delete and an add, never an update.
//   - A delete carries the object itself, even if it was missed during an outage.
//   - The watch error handler is also called when the stream goes stale.
//   - Once the informer has synced, an object that cannot be decoded keeps its last good state, and blocks no other.
//
// The package works with client-go v0.34 to v0.37.
package informer

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/stream"
)

// An Informer is a SharedIndexInformer that is fed by a stream. Run it, or let a factory start it.
type Informer struct {
	cache.SharedIndexInformer

	driver driver
	stats  func() stream.Stats

	// foreign is true if other code has made client-go's informer. That informer checks the type
	// of each object, so it must get the objects as they were decoded, and apply the transform itself.
	foreign bool

	mu        sync.Mutex
	transform cache.TransformFunc // nil if the informer is foreign
	onError   cache.WatchErrorHandlerWithContext
}

// newInformer returns an Informer that still lacks client-go's informer: call build, adopt or adoptDynamic next.
func newInformer(description string) *Informer {
	i := &Informer{onError: cache.DefaultWatchErrorHandler}
	i.driver.stored = i.stored
	i.driver.carry = func(object runtime.Object) runtime.Object { return object }
	i.driver.report = func(ctx context.Context, err error) {
		i.mu.Lock()
		onError := i.onError
		i.mu.Unlock()
		// This reflector never runs. Watch error handlers expect one, and read its name.
		options := cache.ReflectorOptions{Name: "kubestream", TypeDescription: description}
		onError(ctx, cache.NewReflectorWithOptions(i.driver.listerWatcher(), nil, nil, options), err)
	}
	return i
}

// build makes client-go's informer.
func (i *Informer) build(options cache.SharedIndexInformerOptions) {
	if options.Indexers == nil {
		options.Indexers = cache.Indexers{} // or AddIndexers would panic
	}
	// With no example object the reflector accepts any type, so a transform may change it.
	i.driver.bookmark = &metav1.PartialObjectMetadata{}
	i.SharedIndexInformer = cache.NewSharedIndexInformerWithOptions(i.driver.listerWatcher(), nil, options)
	_ = i.SharedIndexInformer.SetTransform(unbox) // it fails only once the informer has started
}

// adopt takes an informer that other code has made for objects like example, and that calls i's driver.
func (i *Informer) adopt(inner cache.SharedIndexInformer, example runtime.Object) {
	i.SharedIndexInformer, i.driver.bookmark, i.foreign = inner, example, true
}

// adoptDynamic is adopt for an informer of unstructured objects. Those can carry any result
// of a transform, so the stream applies the transform, as it does after build.
func (i *Informer) adoptDynamic(inner cache.SharedIndexInformer) {
	i.SharedIndexInformer, i.driver.bookmark, i.driver.carry = inner, &unstructured.Unstructured{}, asUnstructured
	_ = inner.SetTransform(unbox) // it fails only once the informer has started
}

// byNamespace has the index that generated listers need.
func byNamespace() cache.Indexers {
	return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
}

// stored returns what the store has under a key, in a form that may be listed again. It returns nil if there is nothing.
func (i *Informer) stored(key stream.Key) runtime.Object {
	value, exists, _ := i.GetStore().GetByKey(cache.NewObjectName(key.Namespace, key.Name).String())
	if !exists {
		return nil
	}
	object, _ := box(value, "") // what a store has, has metadata
	if i.foreign {
		return object.DeepCopyObject() // its transform will edit it again
	}
	return object
}

// Stats returns the health and the counters of the informer's stream. An informer's queue takes every
// event at once, so the figures for a slow reader stay zero.
func (i *Informer) Stats() stream.Stats { return i.stats() }

// Unreadable returns the objects that exist but that the store lacks, because they could
// not be decoded or transformed. Each comes with the reason. See [Source.SkipUnreadable].
func (i *Informer) Unreadable() map[stream.Key]error { return i.driver.missing() }

// Run is [Informer.RunWithContext] with a channel in place of the context.
func (i *Informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

// RunWithContext runs the informer until ctx ends. It returns once the stream has stopped.
func (i *Informer) RunWithContext(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	first := i.driver.bind(ctx)
	if first { // client-go refuses a second call, which must not stop the first
		defer i.driver.stopRun()
	}
	defer cancel()
	i.SharedIndexInformer.RunWithContext(ctx)
}

func (i *Informer) currentTransform() cache.TransformFunc {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.transform
}

// SetTransform sets the function that may edit or replace each object before it is stored.
// It fails once the informer has started.
func (i *Informer) SetTransform(transform cache.TransformFunc) error {
	if i.foreign {
		return i.SharedIndexInformer.SetTransform(transform)
	}
	// The stream applies the transform, so that a list never holds its objects whole.
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.SharedIndexInformer.SetTransform(unbox); err != nil {
		return err
	}
	i.transform = transform
	return nil
}

// SetWatchErrorHandler is [Informer.SetWatchErrorHandlerWithContext] for a handler that takes no context.
func (i *Informer) SetWatchErrorHandler(handler cache.WatchErrorHandler) error {
	if handler == nil {
		return i.SetWatchErrorHandlerWithContext(nil)
	}
	return i.SetWatchErrorHandlerWithContext(func(_ context.Context, r *cache.Reflector, err error) { handler(r, err) })
}

// SetWatchErrorHandlerWithContext sets the function that is told when the stream goes stale,
// skips an object or fails. The default one logs. It fails once the informer has started.
func (i *Informer) SetWatchErrorHandlerWithContext(handler cache.WatchErrorHandlerWithContext) error {
	if handler == nil {
		handler = cache.DefaultWatchErrorHandler
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.SharedIndexInformer.SetWatchErrorHandlerWithContext(handler); err != nil {
		return err
	}
	i.onError = handler
	return nil
}

// AddEventHandler is client-go's. The package comment says what the handler will notice.
func (i *Informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(gapHandler{handler})
}

// AddEventHandlerWithResyncPeriod is [Informer.AddEventHandler] with a resync period for this handler.
func (i *Informer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(gapHandler{handler}, resync)
}

// AddEventHandlerWithOptions is [Informer.AddEventHandler] with options for this handler.
func (i *Informer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(gapHandler{handler}, options)
}

// A gapHandler reports what a relist has found in the way that a watch would have.
type gapHandler struct{ cache.ResourceEventHandler }

func (h gapHandler) OnUpdate(old, current any) {
	if !isRecreated(old, current) {
		h.ResourceEventHandler.OnUpdate(old, current)
		return
	}
	h.ResourceEventHandler.OnDelete(old)
	h.OnAdd(current, false)
}

func (h gapHandler) OnDelete(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok && tombstone.Obj != nil {
		object = tombstone.Obj
	}
	h.ResourceEventHandler.OnDelete(object)
}

// isRecreated ignores an empty UID, since programs clear the UID of an object in order to create a copy of it.
func isRecreated(old, current any) bool {
	before, after := uidOf(old), uidOf(current)
	return before != after && before != "" && after != ""
}

func uidOf(object any) string {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return ""
	}
	return string(metadata.GetUID())
}
