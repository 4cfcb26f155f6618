// Package informer runs client-go's informers on kubestream. Existing listers, indexers,
// handlers, resyncs and transforms work unchanged, since each informer is client-go's own.
// Only its list and watch are replaced.
//
//	in place of                                              call
//	informers.NewSharedInformerFactoryWithOptions            NewFactory
//	a generated factory's informer of a custom resource      Use
//	dynamicinformer.NewFilteredDynamicSharedInformerFactory  NewDynamicFactory
//	metadatainformer.NewFilteredSharedInformerFactory        NewMetadataFactory
//	cache.NewReflector                                       NewReflector
//	cache.NewSharedIndexInformer                             Source.New, or New for your own pipeline
//
// These things differ from a stock informer:
//
//   - An object that was recreated under its name is a delete and an add, never an update.
//   - A delete carries the object itself, even if it was missed during an outage.
//   - A relist calls handlers only for the objects that have changed.
//   - The watch error handler is called when the stream goes stale, and for each object
//     that cannot be decoded. Such an object keeps its last good state.
//   - Stored objects share the parts that are equal, so handlers get copies unless they are [ReadOnly].
//
// If the pipeline fails, the watch error handler gets the error, and the informer runs the
// pipeline again after its usual backoff.
//
// The package works with client-go v0.34 to v0.37.
package informer

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/stream"
)

// An Informer is a SharedIndexInformer that is fed by a pipeline. Run it, or let a factory start it.
type Informer struct {
	cache.SharedIndexInformer

	driver driver
	source *Source // nil if the pipeline is the user's own
	copies *copies // nil if no stored object shares anything

	mu        sync.Mutex
	transform cache.TransformFunc
	onError   cache.WatchErrorHandlerWithContext
}

// New returns an informer of the objects of p. The arguments resync and indexers are those
// of cache.NewSharedIndexInformer. If p is a merge, no two of its inputs may have an object
// with the same namespace and name.
//
// A transform gets a deep copy of each object, and p still keeps the original. If the
// transform is there to save memory, use a [Source].
func New[T runtime.Object](p stream.Pipeline[T], resync time.Duration, indexers cache.Indexers) *Informer {
	i := &Informer{copies: &copies{}}
	i.driver.open = func(metav1.ListOptions, func(error)) (runner, error) {
		if p == nil {
			return nil, errors.New("informer: the pipeline is nil")
		}
		return runnerOf(p, i.currentTransform() != nil), nil
	}
	i.build(cache.SharedIndexInformerOptions{ResyncPeriod: resync, Indexers: indexers, ObjectDescription: reflect.TypeFor[T]().String()})
	return i
}

// Func is [New] for the InformerFor method of a client-go factory. Call InformerFor before
// any other code asks the factory for that type. The factory's resync period and transform
// apply. Its namespace and list options do not: p alone selects the objects.
//
// The result of InformerFor is an [*Informer].
func Func[T runtime.Object](p stream.Pipeline[T]) func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
	return func(_ kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return New(p, resync, byNamespace())
	}
}

// byNamespace has the index that generated listers need.
func byNamespace() cache.Indexers {
	return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
}

// build makes client-go's informer, unless i has one already.
func (i *Informer) build(options cache.SharedIndexInformerOptions) {
	// This reflector never runs. Watch error handlers expect one, and read its name.
	reflector := cache.NewReflectorWithOptions(i.driver.listerWatcher(), nil, nil, cache.ReflectorOptions{
		Name: "kubestream", TypeDescription: options.ObjectDescription,
	})
	i.onError, i.driver.isRecreated = cache.DefaultWatchErrorHandler, i.isRecreated
	i.driver.report = func(ctx context.Context, err error) {
		i.mu.Lock()
		onError := i.onError
		i.mu.Unlock()
		onError(ctx, reflector, err)
	}
	if i.SharedIndexInformer != nil {
		return
	}
	if options.Indexers == nil {
		options.Indexers = cache.Indexers{} // or AddIndexers would panic
	}
	// With no example object the reflector accepts any type, so a transform may change it.
	i.driver.bookmark = &metav1.PartialObjectMetadata{}
	i.SharedIndexInformer = cache.NewSharedIndexInformerWithOptions(i.driver.listerWatcher(), nil, options)
}

// isRecreated reports whether an earlier run has stored another object under this one's name.
func (i *Informer) isRecreated(object runtime.Object) bool {
	stored, _, _ := i.GetStore().Get(object)
	old, oldErr := meta.Accessor(stored)
	current, err := meta.Accessor(object)
	return oldErr == nil && err == nil && old.GetUID() != current.GetUID()
}

// Stats returns the health and the counters of the informer's stream.
func (i *Informer) Stats() stream.Stats { return i.driver.monitor.Stats() }

// Run is [Informer.RunWithContext] with a channel in place of the context.
func (i *Informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

// RunWithContext runs the informer until ctx ends. It returns once the pipeline has stopped.
func (i *Informer) RunWithContext(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	if i.driver.bind(ctx) { // client-go refuses a second call, which must not stop the first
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
	inner := transform
	if i.source != nil && i.source.NewInformer == nil && transform != nil {
		inner = unbox // the source applies the transform
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	err := i.SharedIndexInformer.SetTransform(inner)
	if err == nil {
		i.transform = transform
	}
	return err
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
	err := i.SharedIndexInformer.SetWatchErrorHandlerWithContext(handler)
	if err == nil {
		i.onError = handler
	}
	return err
}
