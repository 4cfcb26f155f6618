package informer

import (
	"reflect"
	"sync"
	"time"
	"weak"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// AddEventHandler is client-go's, but the handler gets copies of the stored objects. Those share
// their equal parts, so a handler that edited one of them would change others too.
func (i *Informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(i.copies.wrap(handler))
}

// AddEventHandlerWithResyncPeriod is [Informer.AddEventHandler] with a resync period for this handler.
func (i *Informer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(i.copies.wrap(handler), resync)
}

// AddEventHandlerWithOptions is [Informer.AddEventHandler] with options for this handler.
func (i *Informer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(i.copies.wrap(handler), options)
}

// ReadOnly marks a handler that never edits the objects that it gets, as client-go asks of every
// handler. An [Informer] gives it the stored objects themselves, which saves two deep copies
// for each update. To any other informer the mark makes no difference.
func ReadOnly(handler cache.ResourceEventHandler) cache.ResourceEventHandler {
	return readOnly{handler}
}

type readOnly struct{ cache.ResourceEventHandler }

// mostCopies bounds the recent copies during a flood, when the collector always finds them in use.
const mostCopies = 256

// copies makes the copies for the handlers of one informer. As in a stock informer, handlers
// that are told of the same change may get the same object, so ten handlers cost about one copy.
type copies struct {
	mu     sync.Mutex
	recent weak.Pointer[map[runtime.Object]runtime.Object] // weak, so that a quiet informer keeps none
}

// wrap returns the handler itself if it needs no copies, or if c is nil.
func (c *copies) wrap(handler cache.ResourceEventHandler) cache.ResourceEventHandler {
	if _, marked := handler.(readOnly); marked || c == nil {
		return handler
	}
	return copyingHandler{handler, c}
}

func (c *copies) of(stored any) any {
	if tombstone, ok := stored.(cache.DeletedFinalStateUnknown); ok {
		tombstone.Obj = c.of(tombstone.Obj)
		return tombstone
	}
	object, ok := stored.(runtime.Object)
	if !ok || reflect.TypeOf(object).Kind() != reflect.Pointer {
		return stored // only a transform makes such a value, and it shares nothing
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	recent := c.recent.Value()
	if recent == nil || len(*recent) >= mostCopies {
		recent = &map[runtime.Object]runtime.Object{}
		c.recent = weak.Make(recent)
	}
	if (*recent)[object] == nil {
		(*recent)[object] = object.DeepCopyObject()
	}
	return (*recent)[object]
}

type copyingHandler struct {
	handler cache.ResourceEventHandler
	copies  *copies
}

func (h copyingHandler) OnAdd(object any, inInitialList bool) {
	h.handler.OnAdd(h.copies.of(object), inInitialList)
}

func (h copyingHandler) OnUpdate(old, current any) {
	h.handler.OnUpdate(h.copies.of(old), h.copies.of(current))
}

func (h copyingHandler) OnDelete(object any) { h.handler.OnDelete(h.copies.of(object)) }
