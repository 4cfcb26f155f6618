package share

import (
	"reflect"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A shape lists what is in the memory of a Go type, with inner structs flattened.
type shape struct {
	typ    reflect.Type
	slots  []slot
	opaque bool // some slot is
}

type slot struct {
	kind         slotKind
	offset, size uintptr
	typ          reflect.Type
	elem         *shape // of a pointer, a list or a map
}

type slotKind byte

const (
	// An opaque value is neither read nor shared, since reading it may write to it.
	// A Quantity, for one, stores its text when it is printed.
	opaqueSlot slotKind = iota

	plainSlot // numbers and the like, which are equal if their bytes are
	stringSlot
	pointerSlot
	listSlot
	stringMapSlot
	quantityMapSlot // safe to share, since a reader gets copies of a map's values
	mapSlot
	untypedMapSlot
	anySlot
	interfaceSlot
)

// An objectShape has the members of an object's struct that may be shared.
type objectShape struct{ members []member }

type member struct {
	name string // in JSON
	shape
}

var objectShapes sync.Map // by reflect.Type

func objectShapeOf(t reflect.Type) *objectShape {
	if known, ok := objectShapes.Load(t); ok {
		return known.(*objectShape)
	}
	object := &objectShape{}
	shapes{}.addMembers(object, t, 0)
	known, _ := objectShapes.LoadOrStore(t, object)
	return known.(*objectShape)
}

// shapes has those that are built or being built, since a type may contain itself.
type shapes map[reflect.Type]*shape

func (all shapes) addMembers(object *objectShape, t reflect.Type, offset uintptr) {
	for field := range t.Fields() {
		var m member
		m.name, _, _ = strings.Cut(field.Tag.Get("json"), ",")
		switch at := offset + field.Offset; {
		case field.Type == reflect.TypeFor[metav1.TypeMeta]() || !field.IsExported():
		case field.Type == reflect.TypeFor[metav1.ObjectMeta]():
			managed, _ := field.Type.FieldByName("ManagedFields")
			all.addSlots(&m.shape, managed.Type, at+managed.Offset)
		case field.Anonymous && field.Type.Kind() == reflect.Struct:
			all.addMembers(object, field.Type, at)
		default:
			all.addSlots(&m.shape, field.Type, at)
		}
		if len(m.slots) > 0 {
			object.members = append(object.members, m)
		}
	}
}

func (all shapes) of(t reflect.Type) *shape {
	if all[t] == nil {
		all[t] = &shape{typ: t}
		all.addSlots(all[t], t, 0)
	}
	return all[t]
}

func (all shapes) addSlots(s *shape, t reflect.Type, offset uintptr) {
	if t.Kind() == reflect.Struct && allExported(t) {
		for field := range t.Fields() {
			all.addSlots(s, field.Type, offset+field.Offset)
		}
		return
	}
	next := slot{kind: kindOf(t), offset: offset, size: t.Size(), typ: t}
	switch next.kind {
	case pointerSlot, listSlot, mapSlot:
		next.elem = all.of(t.Elem())
	case opaqueSlot:
		s.opaque = true
	default:
	}
	s.slots = append(s.slots, next)
}

func allExported(t reflect.Type) bool {
	for field := range t.Fields() {
		if !field.IsExported() {
			return false
		}
	}
	return true
}

func kindOf(t reflect.Type) slotKind {
	switch kind := t.Kind(); {
	case kind >= reflect.Bool && kind <= reflect.Complex128, t == reflect.TypeFor[time.Time]():
		return plainSlot
	case kind == reflect.String:
		return stringSlot
	case kind == reflect.Pointer:
		return pointerSlot
	case kind == reflect.Slice:
		return listSlot
	case t == reflect.TypeFor[any]():
		return anySlot
	case kind == reflect.Interface:
		return interfaceSlot
	case kind != reflect.Map || t.Key().Kind() != reflect.String:
		return opaqueSlot
	case t.Elem().Kind() == reflect.String:
		return stringMapSlot
	case t.Elem() == reflect.TypeFor[resource.Quantity]():
		return quantityMapSlot
	case t.Elem() == reflect.TypeFor[any]():
		return untypedMapSlot
	default:
		return mapSlot
	}
}
