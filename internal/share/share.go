// Package share makes API objects share the memory of their equal parts.
//
// The pods of one workload are nearly the same. So each object is laid beside a sibling, and
// takes over every list, map and pointer of the sibling that is equal to its own. Values are
// compared in full, so sharing never changes what an object says.
package share

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A Table remembers one object of each family, but keeps none alive. The zero Table is
// ready, and its method may be called concurrently.
type Table struct {
	mu       sync.Mutex
	families map[uint64]sibling
	latest   sibling // for the first of a family, which may still have the same sidecar
	sweepAt  int
}

type sibling struct {
	object weak.Pointer[byte]
	shape  *objectShape
	name   uint64
}

var seed = maphash.MakeSeed()

// familyOf goes by the name, since controllers name what they make by adding a dash and a suffix.
// A wrong guess only saves less memory.
func familyOf(namespace, name string) uint64 {
	return maphash.Comparable(seed, [2]string{namespace, name[:max(0, strings.LastIndexByte(name, '-'))]})
}

// Share replaces parts of object with equal parts of an earlier one. From then on all of the object
// is read-only, except its kind and its metadata. Of the metadata, only managedFields is shared.
//
// It writes only to the struct that object points to or, in an unstructured object, to the top map and
// that of the metadata. It leaves out the members that settled names, such as "spec".
func (t *Table) Share(object metav1.Object, settled ...string) {
	v := reflect.ValueOf(object)
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Elem().Kind() != reflect.Struct {
		return
	}
	own, shape, name := v.UnsafePointer(), objectShapeOf(v.Type().Elem()), object.GetName()
	self, family := sibling{shape: shape, name: maphash.String(seed, name)}, familyOf(object.GetNamespace(), name)
	u, untyped := object.(*unstructured.Unstructured)

	var open bool
	if untyped {
		open = hasOpenMember(u.Object, settled)
	} else {
		open = slices.ContainsFunc(shape.members, func(m member) bool { return !slices.Contains(settled, m.name) })
	}
	peer, stays := t.find(family, self)
	switch {
	case !open && stays:
		return
	case !open || peer == nil || peer == own:
	case untyped:
		shareUnstructured(u.Object, (*unstructured.Unstructured)(peer).Object, settled)
	default:
		for _, m := range shape.members {
			if !slices.Contains(settled, m.name) {
				m.visit(own, peer, adopting, 0)
			}
		}
	}
	self.object = weak.Make((*byte)(own))
	t.remember(family, self)
}

// find returns the object to compare with, or nil. It reports whether that is
// of the family and will stay in memory, unlike an earlier version of self.
func (t *Table) find(family uint64, self sibling) (peer unsafe.Pointer, stays bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, s := range [...]sibling{t.families[family], t.latest} {
		if object := s.object.Value(); object != nil && s.shape == self.shape {
			return unsafe.Pointer(object), i == 0 && s.name != self.name
		}
	}
	return nil, false
}

func (t *Table) remember(family uint64, s sibling) {
	const fewestSwept = 16
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.families == nil {
		t.families = map[uint64]sibling{}
	}
	if len(t.families) >= t.sweepAt {
		maps.DeleteFunc(t.families, func(_ uint64, s sibling) bool { return s.object.Value() == nil })
		t.sweepAt = max(fewestSwept, 2*len(t.families))
	}
	t.families[family], t.latest = s, s
}
