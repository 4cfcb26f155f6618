// Package packed stores Kubernetes objects in a fraction of their decoded size.
//
// controller-runtime deep-copies whatever it reads from an informer. So the informer can store an
// immutable stand-in, an [Object], whose DeepCopyObject gives the real object:
//
//	decoded object ──Packer.Pack──▶ compact bytes, perhaps compressed ──DeepCopyObject──▶ a new decoded object
//
// A store may have stand-ins and plain objects side by side, so the functions here take both.
package packed

import (
	"sync"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/contrib/ctrlcache/internal/compact"
)

// An Object stands in for a decoded object. It has the metadata that client-go's informer and controller-runtime
// look at: the name, namespace, UID, resource version, generation and labels. No code of the program's may get one.
type Object struct {
	*metav1.ObjectMeta // the namespace and the labels only; objects with equal ones share it

	name, uid, version string
	generation         int64
	data               string
	format             *format

	mu     sync.Mutex           // guards the two fields below
	recent weak.Pointer[holder] // the object for indexes and handlers, until the next garbage collection
	kept   *holder              // the object for readers that take no copy
}

// A format says how to read the data of an Object.
type format struct {
	layout     *compact.Layout
	dictionary *dictionary // nil if the data is not compressed
}

// A holder has a real object. Its fields are guarded by the lock of its Object.
type holder struct {
	object runtime.Object
	shared bool // some code of the program's has got the object, or a part of it
}

// GetName returns the real object's name.
func (o *Object) GetName() string { return o.name }

// GetUID returns the real object's UID.
func (o *Object) GetUID() types.UID { return types.UID(o.uid) }

// GetResourceVersion returns the real object's resource version.
func (o *Object) GetResourceVersion() string { return o.version }

// GetGeneration returns the real object's generation.
func (o *Object) GetGeneration() int64 { return o.generation }

// GetObjectMeta hides the method of the embedded field, which lacks the name.
func (o *Object) GetObjectMeta() metav1.Object { return o }

// GetObjectKind returns no kind.
func (*Object) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject returns the real object, which shares only strings with any other.
func (o *Object) DeepCopyObject() runtime.Object {
	if object := o.takeUnused(); object != nil {
		return object
	}
	return o.unpack()
}

// takeUnused returns the object that was packed, if it is still there and nobody has had it. That is
// usual for a reconciler that gets an object just after its event.
func (o *Object) takeUnused() runtime.Object {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.recent.Value()
	if h != nil && h.shared {
		return nil
	}
	o.recent = weak.Pointer[holder]{}
	if h == nil {
		return nil
	}
	return h.object
}

func (o *Object) unpack() runtime.Object {
	var object any
	if d := o.format.dictionary; d != nil {
		d.decompress(o.data, func(buffer []byte) { object = o.format.layout.ReadBuffer(buffer) })
	} else {
		object = o.format.layout.Read(o.data)
	}
	// Programs keep these strings for long, as keys. Those of the stand-in keep no other bytes alive.
	if accessor, ok := object.(metav1.ObjectMetaAccessor); ok {
		metadata := accessor.GetObjectMeta()
		metadata.SetName(o.name)
		metadata.SetNamespace(o.Namespace)
		metadata.SetUID(o.GetUID())
	}
	return object.(runtime.Object)
}

// ForEvent returns the real object for an index function or a handler. As in a stock informer, they
// may all get the same one. It is usually the object that was packed, so an event is decoded only once.
func ForEvent(stored any) any {
	o, ok := stored.(*Object)
	if !ok {
		return stored
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.recent.Value()
	if h == nil {
		h = &holder{object: o.unpack()}
		o.recent = weak.Make(h)
	}
	h.shared = true
	return h.object
}

// Kept returns the real object for a reader that takes no copy. Every call gives the same one.
func Kept(stored any) any {
	o, ok := stored.(*Object)
	if !ok {
		return stored
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.kept == nil {
		o.kept = &holder{object: o.unpack(), shared: true}
		o.recent = weak.Make(o.kept)
	}
	return o.kept.object
}
