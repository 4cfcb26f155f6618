// Package informer runs client-go's SharedIndexInformer on kubestream. Existing listers,
// indexers, handlers, resyncs and transforms work unchanged, since the informer is
// client-go's own. Only its list and watch are replaced.
//
// Use a [Source] for the objects of one resource, and [New] or [Func] for a pipeline that
// you have built. These things differ from a stock informer:
//
//   - An object that was recreated under its name is a delete and an add, never an update.
//   - A delete carries the object itself, even if it was missed during an outage.
//   - A relist calls handlers only for the objects that have changed.
//   - The watch error handler is called when the stream goes stale, and for each object
//     that cannot be decoded. Such an object keeps its last good state.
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

	open     opener
	bookmark runtime.Object // an empty object of a type that the reflector accepts
	monitor  stream.Monitor

	// reflector never runs. Watch error handlers expect one, and read its name.
	reflector *cache.Reflector

	// transformsAtSource is true if open applies the transform. Otherwise client-go does.
	transformsAtSource bool

	mu        sync.Mutex
	transform cache.TransformFunc
	onError   cache.WatchErrorHandlerWithContext
	current   *run
	started   bool
	stopped   bool
}

// An opener prepares one run of the pipeline, for the reflector's options and the informer's transform.
type opener func(metav1.ListOptions, cache.TransformFunc) (runner, error)

// New returns an informer of the objects of p. The arguments resync and indexers are those
// of cache.NewSharedIndexInformer. If p is a merge, no two of its inputs may have an object
// with the same namespace and name.
//
// A transform gets a deep copy of each object, and p still keeps the original. If the
// transform is there to save memory, use a [Source], or set Only in the query of p.
func New[T runtime.Object](p stream.Pipeline[T], resync time.Duration, indexers cache.Indexers) *Informer {
	i := &Informer{open: func(_ metav1.ListOptions, transform cache.TransformFunc) (runner, error) {
		if p == nil {
			return nil, errors.New("informer: the pipeline is nil")
		}
		return runnerOf(p, transform != nil), nil
	}}
	i.build(reflect.TypeFor[T]().String(), resync, indexers)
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
func (i *Informer) build(description string, resync time.Duration, indexers cache.Indexers) {
	i.onError = cache.DefaultWatchErrorHandler
	i.reflector = cache.NewReflectorWithOptions(i.listerWatcher(), nil, nil, cache.ReflectorOptions{Name: "kubestream", TypeDescription: description})
	if i.SharedIndexInformer != nil {
		return
	}
	if indexers == nil {
		indexers = cache.Indexers{} // or AddIndexers would panic
	}
	// With no example object the reflector accepts any type, so a transform may change it.
	i.bookmark = &metav1.PartialObjectMetadata{}
	i.SharedIndexInformer = cache.NewSharedIndexInformerWithOptions(i.listerWatcher(), nil, cache.SharedIndexInformerOptions{
		ResyncPeriod: resync, Indexers: indexers, ObjectDescription: description,
	})
}

// Stats returns the health and the counters of the informer's stream.
func (i *Informer) Stats() stream.Stats { return i.monitor.Stats() }

// Run is [Informer.RunWithContext] with a channel in place of the context.
func (i *Informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

// RunWithContext runs the informer until ctx ends. It returns once the pipeline has stopped.
func (i *Informer) RunWithContext(ctx context.Context) {
	i.mu.Lock()
	first := !i.started
	i.started = true
	i.mu.Unlock()

	i.SharedIndexInformer.RunWithContext(ctx)
	if !first {
		return // client-go has refused to run twice, and the first call is still running
	}
	i.mu.Lock()
	i.stopped = true
	last := i.current
	i.mu.Unlock()
	last.Stop()
}

// SetTransform sets the function that may edit or replace each object before it is stored.
// It fails once the informer has started.
func (i *Informer) SetTransform(transform cache.TransformFunc) error {
	inner := transform
	if i.transformsAtSource && transform != nil {
		inner = unbox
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
