package ctrlcache

import (
	"time"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/contrib/informer"
)

// A cacheInformer spares the copies that an informer makes for code that might edit an
// object, wherever that code is known not to.
type cacheInformer struct {
	*informer.Informer
	readOnlyHandlers bool
}

func (i cacheInformer) SetTransform(transform toolscache.TransformFunc) error {
	if stripsManagedFields(transform) {
		transform = informer.StripManagedFields
	}
	return i.Informer.SetTransform(transform)
}

func (i cacheInformer) marked(handler toolscache.ResourceEventHandler) toolscache.ResourceEventHandler {
	if i.readOnlyHandlers || onlyEnqueues(handler) {
		return informer.ReadOnly(handler)
	}
	return handler
}

func (i cacheInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.Informer.AddEventHandler(i.marked(handler))
}

func (i cacheInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, resync time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.Informer.AddEventHandlerWithResyncPeriod(i.marked(handler), resync)
}

func (i cacheInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.Informer.AddEventHandlerWithOptions(i.marked(handler), options)
}
