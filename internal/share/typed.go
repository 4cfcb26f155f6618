package share

import (
	"maps"
	"reflect"
	"unsafe"

	"k8s.io/apimachinery/pkg/api/resource"
)

// A finding is what a value has in common with its peer. The zero finding means that they
// are equal, and that there is nothing more to share.
type finding byte

const (
	differs finding = 1 << iota
	gains           // all or some of the value could be shared, and is not yet
)

// A mode says whether a visit changes the value.
//
// What a value points to may already be shared with objects that others are reading, so it is
// never written to. It is first looked at. Then the reference is replaced by the peer's if they
// are equal, or by an improved copy if they have only some parts in common.
type mode bool

const (
	looking  mode = false
	adopting mode = true
)

const (
	// deepest bounds the time, since each level may look at all that is below it. It also ends cycles.
	deepest = 16

	// shortestWorthwhile is the length of a string for which the list that holds it is copied.
	shortestWorthwhile = 64
)

// settles reports whether more looking could not change f.
func (m mode) settles(f finding) bool { return m == looking && f == differs|gains }

func differsIf(different bool) finding {
	if different {
		return differs
	}
	return 0
}

func (s *shape) visit(own, peer unsafe.Pointer, m mode, depth int) (f finding) {
	for i := 0; i < len(s.slots) && !m.settles(f); i++ {
		slot := &s.slots[i]
		a, b := unsafe.Add(own, slot.offset), unsafe.Add(peer, slot.offset)
		switch slot.kind {
		case plainSlot:
			f |= differsIf(!sameBytes(a, b, slot.size))
		case stringSlot:
			f |= visitString((*string)(a), *(*string)(b), m)
		case listSlot:
			f |= slot.visitList((*list)(a), *(*list)(b), m, depth)
		case pointerSlot:
			f |= slot.visitPointer((*unsafe.Pointer)(a), *(*unsafe.Pointer)(b), m, depth)
		case stringMapSlot, quantityMapSlot, mapSlot:
			f |= slot.visitMap(a, b, m, depth)
		case untypedMapSlot:
			f |= visitUntypedMap((*map[string]any)(a), *(*map[string]any)(b), m, depth)
		case anySlot:
			f |= visitAny((*any)(a), *(*any)(b), m, depth)
		case interfaceSlot: // its first word is nil if it is
			f |= differsIf(*(*unsafe.Pointer)(a) != nil || *(*unsafe.Pointer)(b) != nil)
		default:
			f |= differs
		}
	}
	return f
}

func sameBytes(a, b unsafe.Pointer, size uintptr) bool {
	return unsafe.String((*byte)(a), size) == unsafe.String((*byte)(b), size)
}

func visitString(own *string, peer string, m mode) finding {
	switch {
	case *own != peer:
		return differs
	case len(peer) < shortestWorthwhile || unsafe.StringData(*own) == unsafe.StringData(peer):
		return 0
	case m == adopting:
		*own = peer
	}
	return gains
}

// A list is a slice of any type.
type list struct {
	data             unsafe.Pointer
	length, capacity int
}

func (s *slot) visitList(own *list, peer list, m mode, depth int) finding {
	switch {
	case own.length == 0 || peer.length == 0:
		return differsIf(own.length != peer.length || (own.data == nil) != (peer.data == nil) || peer.capacity > 0)
	case *own == peer:
		return 0
	case s.elem.opaque || depth == deepest:
		return differs
	}
	size, common := s.elem.typ.Size(), min(own.length, peer.length)
	elements := func(m mode) (f finding) {
		for i := 0; i < common && !m.settles(f); i++ {
			f |= s.elem.visit(unsafe.Add(own.data, uintptr(i)*size), unsafe.Add(peer.data, uintptr(i)*size), m, depth+1)
		}
		return f
	}
	f := differsIf(own.length != peer.length)
	if s.elem.typ.Kind() == reflect.Uint8 {
		f |= differsIf(!sameBytes(own.data, peer.data, uintptr(common)))
	} else {
		// If two objects had the same spare room, appending to the list of one would overwrite what was appended to the other's.
		f |= differsIf(peer.capacity > peer.length) | elements(looking)
	}
	switch {
	case f&differs == 0:
		if m == adopting {
			*own = list{peer.data, peer.length, peer.length}
		}
		return gains
	case f&gains != 0 && m == adopting:
		v := reflect.NewAt(s.typ, unsafe.Pointer(own)).Elem()
		clone := reflect.MakeSlice(s.typ, own.length, own.length)
		reflect.Copy(clone, v)
		v.Set(clone)
		elements(adopting)
	}
	return f
}

func (s *slot) visitPointer(own *unsafe.Pointer, peer unsafe.Pointer, m mode, depth int) finding {
	switch {
	case *own == peer:
		return 0
	case *own == nil || peer == nil || s.elem.opaque || depth == deepest:
		return differs
	}
	f := s.elem.visit(*own, peer, looking, depth+1)
	switch {
	case f&differs == 0:
		if m == adopting {
			*own = peer
		}
		return gains
	case f&gains != 0 && m == adopting:
		clone := reflect.New(s.elem.typ)
		clone.Elem().Set(reflect.NewAt(s.elem.typ, *own).Elem())
		*own = clone.UnsafePointer()
		s.elem.visit(*own, peer, adopting, depth+1)
	}
	return f
}

// visitMap shares all of a typed map or none of it.
func (s *slot) visitMap(own, peer unsafe.Pointer, m mode, depth int) finding {
	a, b := (*unsafe.Pointer)(own), *(*unsafe.Pointer)(peer)
	switch {
	case *a == b:
		return 0
	case *a == nil || b == nil || depth == deepest || !s.equalMaps(own, peer, depth):
		return differs
	case m == adopting:
		*a = b
	}
	return gains
}

func (s *slot) equalMaps(own, peer unsafe.Pointer, depth int) bool {
	switch s.kind { // a named string type makes no difference to a map's memory
	case stringMapSlot:
		return maps.Equal(*(*map[string]string)(own), *(*map[string]string)(peer))
	case quantityMapSlot:
		return maps.Equal(*(*map[string]resource.Quantity)(own), *(*map[string]resource.Quantity)(peer))
	default:
	}
	a, b := reflect.NewAt(s.typ, own).Elem(), reflect.NewAt(s.typ, peer).Elem()
	if a.Len() != b.Len() {
		return false
	}
	x, y := reflect.New(s.elem.typ), reflect.New(s.elem.typ)
	for key, value := range a.Seq2() {
		other := b.MapIndex(key)
		if !other.IsValid() {
			return false
		}
		x.Elem().Set(value)
		y.Elem().Set(other)
		if s.elem.visit(x.UnsafePointer(), y.UnsafePointer(), looking, depth+1)&differs != 0 {
			return false
		}
	}
	return true
}
