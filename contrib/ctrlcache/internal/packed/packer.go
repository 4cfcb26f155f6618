package packed

import (
	"hash/maphash"
	"maps"
	"reflect"
	"strings"
	"sync"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/contrib/ctrlcache/internal/compact"
)

// A Packer packs the objects of one informer, one at a time. The zero Packer is ready.
type Packer struct {
	// Borrows says that other code may hold parts of the objects. No reader then gets one in place of a copy.
	Borrows bool

	typ        reflect.Type
	plain      *format
	compressor compressor
	labels     labelTable
}

// mostText is how many times as large as its other parts an object's strings may be. Packing makes no string
// smaller, so beyond that it would save little, and a read would be slower than a deep copy.
const mostText = 4

// buffers has room for the bytes of one object. A quiet informer keeps none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Pack returns a stand-in for object, or object itself if it has no compact form or would gain nothing from one.
func (p *Packer) Pack(object runtime.Object) runtime.Object {
	metadata, ok := object.(metav1.Object)
	t := reflect.TypeOf(object)
	if !ok || t.Kind() != reflect.Pointer {
		return object
	}
	if t != p.typ { // only a transform changes the type
		p.typ, p.plain, p.compressor = t, &format{layout: compact.LayoutOf(t.Elem())}, compressor{}
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	data, sizes, err := p.plain.layout.Append((*buffer)[:0], object)
	if err != nil {
		return object
	}
	*buffer = data
	if sizes.Strings > mostText*sizes.Mutable {
		return object
	}

	o := &Object{ObjectMeta: p.labels.share(metadata), generation: metadata.GetGeneration(), recent: weak.Make(&holder{object: object, shared: p.Borrows})}
	o.data, o.format = p.compressor.compress(data, sizes, p.plain)
	name, uid := metadata.GetName(), string(metadata.GetUID())
	identity := strings.Join([]string{name, uid, metadata.GetResourceVersion()}, "") // one allocation
	o.name, o.uid, o.version = identity[:len(name)], identity[len(name):len(name)+len(uid)], identity[len(name)+len(uid):]
	return o
}

// A labelTable lets objects with the same namespace and labels share one copy of them. It keeps no copy alive.
type labelTable struct {
	byHash  map[uint64]weak.Pointer[metav1.ObjectMeta]
	sweepAt int // the size at which dead entries are next removed
}

var seed = maphash.MakeSeed()

func (t *labelTable) share(object metav1.Object) *metav1.ObjectMeta {
	namespace, labels := object.GetNamespace(), object.GetLabels()
	hash := maphash.String(seed, namespace)
	for key, value := range labels {
		hash += maphash.Comparable(seed, [2]string{key, value}) // a sum does not depend on the order
	}
	if known := t.byHash[hash].Value(); known != nil && known.Namespace == namespace && maps.Equal(known.Labels, labels) {
		return known
	}

	if len(t.byHash) >= t.sweepAt {
		t.sweep()
	}
	shared := &metav1.ObjectMeta{Namespace: namespace, Labels: maps.Clone(labels)}
	t.byHash[hash] = weak.Make(shared)
	return shared
}

// sweep makes a new map, since a map never shrinks.
func (t *labelTable) sweep() {
	live := map[uint64]weak.Pointer[metav1.ObjectMeta]{}
	for hash, pointer := range t.byHash {
		if pointer.Value() != nil {
			live[hash] = pointer
		}
	}
	t.byHash, t.sweepAt = live, 2*len(live)+64
}
