// Package compact writes a Go value as bytes, and reads it back as a deep copy. The bytes
// mean something only to the process that wrote them, so they have no version.
//
// A [Layout] lists the leaves of a type: its strings, numbers, pointers, slices and maps, with the
// fields of nested structs flattened. A value is written as those leaves that are not zero:
//
//	value = { number of the leaf, content } 0
//
// The content starts with a varint, which is a number itself or a length. A pointer's content is a
// value, and a slice's is one value for each element. Maps are sorted, so that equal maps give equal bytes.
package compact

import (
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// A Layout writes and reads the values of one type. It may be used concurrently.
type Layout struct {
	typ    reflect.Type
	size   uintptr
	leaves []leaf
}

type leaf struct {
	kind   kind
	offset uintptr
	typ    reflect.Type
	elem   *Layout // of a pointer, a slice or a map
}

type kind uint8

const (
	kindString kind = iota
	kindBits8       // any number or boolean of this size
	kindBits16
	kindBits32
	kindBits64
	kindTime
	kindPointer
	kindBytes
	kindSlice
	kindStringMap    // map[string]string
	kindResourceList // corev1.ResourceList
	kindJSONObject   // map[string]any
	kindMap          // any other map with string keys
	kindJSON         // an empty interface, which may hold what a JSON decoder gives
	kindMessage      // a struct with private fields, which can marshal itself
	kindZero         // anything else; it can be written only if it is zero
)

// A message has the protobuf methods of the Kubernetes types.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

var layouts struct {
	sync.Mutex
	byType map[reflect.Type]*Layout
}

// LayoutOf returns the layout of a type. Each is compiled once.
func LayoutOf(t reflect.Type) *Layout {
	layouts.Lock()
	defer layouts.Unlock()
	if layouts.byType == nil {
		layouts.byType = map[reflect.Type]*Layout{}
	}
	return compile(t)
}

func compile(t reflect.Type) *Layout {
	l := layouts.byType[t]
	if l == nil {
		l = &Layout{typ: t, size: t.Size()}
		layouts.byType[t] = l // before its leaves, which may refer to it
		l.add(t, 0)
	}
	return l
}

var bitsOfSize = map[uintptr]kind{1: kindBits8, 2: kindBits16, 4: kindBits32, 8: kindBits64}

func (l *Layout) add(t reflect.Type, offset uintptr) {
	f := leaf{kind: kindZero, offset: offset, typ: t}
	switch k := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		f.kind = kindTime
	case k == reflect.Struct && isMessage(t):
		f.kind = kindMessage
	case k == reflect.Struct:
		l.addFields(t, offset)
		return
	case k == reflect.String:
		f.kind = kindString
	case k <= reflect.Float64:
		f.kind = bitsOfSize[t.Size()]
	case k == reflect.Pointer:
		f.kind, f.elem = kindPointer, compile(t.Elem())
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		f.kind = kindBytes
	case k == reflect.Slice:
		f.kind, f.elem = kindSlice, compile(t.Elem())
	case t.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		f.kind = kindStringMap
	case t.ConvertibleTo(reflect.TypeFor[corev1.ResourceList]()):
		f.kind, f.elem = kindResourceList, compile(t.Elem())
	case t.ConvertibleTo(reflect.TypeFor[map[string]any]()):
		f.kind = kindJSONObject
	case k == reflect.Map && t.Key().Kind() == reflect.String:
		f.kind, f.elem = kindMap, compile(t.Elem())
	case k == reflect.Interface && t.NumMethod() == 0:
		f.kind = kindJSON
	}
	l.leaves = append(l.leaves, f)
}

// addFields leaves private fields alone, since a copy of one may not mean the same: it may hold a lock, or
// point to a table that must stay unique.
func (l *Layout) addFields(t reflect.Type, offset uintptr) {
	for field := range t.Fields() {
		if field.IsExported() || field.Anonymous || isPlainData(t) {
			l.add(field.Type, offset+field.Offset)
		} else {
			l.leaves = append(l.leaves, leaf{kind: kindZero, offset: offset + field.Offset, typ: field.Type})
		}
	}
}

// isPlainData is true of a Quantity, and of the structs that it is made of.
func isPlainData(t reflect.Type) bool {
	home := t.PkgPath()
	return home == reflect.TypeFor[resource.Quantity]().PkgPath() || home == "gopkg.in/inf.v0" || home == "math/big"
}

// isMessage is true of metav1.FieldsV1 in those builds of apimachinery that intern it.
func isMessage(t reflect.Type) bool {
	if isPlainData(t) || !reflect.PointerTo(t).Implements(reflect.TypeFor[message]()) {
		return false
	}
	for field := range t.Fields() {
		if field.IsExported() {
			return false // the methods may be those of an embedded field, which know nothing of the others
		}
	}
	return t.NumField() > 0 && !t.Field(0).Anonymous
}
