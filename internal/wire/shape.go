package wire

import (
	"net/netip"
	"reflect"
	"time"
	"unsafe"
)

// A shape is what the decoder knows of the memory of a Go type.
type shape struct {
	typ  reflect.Type
	size uintptr
	kind reflect.Kind

	// A value is private if it holds something that a reader may write to: see isPrivate.
	// It is never shared, and only its public pieces are read.
	private bool
	public  []piece

	// comparable is true if nothing private is in the value, or in anything that it points to.
	comparable bool
}

// shapes has each shape that a compiler has needed.
type shapes map[reflect.Type]*shape

func (all shapes) of(t reflect.Type) *shape {
	if all[t] == nil {
		s := &shape{typ: t, size: t.Size(), kind: t.Kind(), private: holdsPrivate(t, nil), comparable: !holdsPrivate(t, map[reflect.Type]bool{})}
		if s.private {
			s.public = publicPieces(t, 0)
		}
		all[t] = s
	}
	return all[t]
}

// isPrivate is true of a struct with unexported fields, unless it is known never to change. A Quantity,
// for one, stores its text when it is printed, so the readers of two objects would race for a shared one.
func isPrivate(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || neverChanges(t) {
		return false
	}
	for member := range t.Fields() {
		if !member.IsExported() && !member.Anonymous {
			return true
		}
	}
	return false
}

func neverChanges(t reflect.Type) bool {
	return t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[netip.Addr]() || t == reflect.TypeFor[netip.Prefix]() || t == fieldsType
}

// holdsPrivate looks behind references only if it is given a map for the types that it has followed.
func holdsPrivate(t reflect.Type, followed map[reflect.Type]bool) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if followed == nil || followed[t] {
			return false
		}
		followed[t] = true
		return holdsPrivate(t.Elem(), followed)
	case reflect.Array:
		return holdsPrivate(t.Elem(), followed)
	case reflect.Struct:
		for member := range t.Fields() {
			if !neverChanges(t) && holdsPrivate(member.Type, followed) {
				return true
			}
		}
	default:
	}
	return isPrivate(t)
}

func publicPieces(t reflect.Type, offset uintptr) (pieces []piece) {
	switch {
	case !holdsPrivate(t, nil):
		return []piece{pieceOf(t, offset)}
	case t.Kind() == reflect.Struct && !isPrivate(t):
		for member := range t.Fields() {
			pieces = append(pieces, publicPieces(member.Type, offset+member.Offset)...)
		}
	}
	return pieces
}

// A sliceHeader is a slice of any type.
type sliceHeader struct {
	data             unsafe.Pointer
	length, capacity int
}

// allocate returns one zero value. The usual types are spared the cost of reflection.
func (s *shape) allocate() unsafe.Pointer {
	switch s.kind {
	case reflect.String:
		return unsafe.Pointer(new(string))
	case reflect.Bool:
		return unsafe.Pointer(new(bool))
	case reflect.Int32:
		return unsafe.Pointer(new(int32))
	case reflect.Int64:
		return unsafe.Pointer(new(int64))
	default:
		return reflect.New(s.typ).UnsafePointer()
	}
}

// copyOne copies a value into zeroed memory, except for what is private in it.
func (s *shape) copyOne(to, from unsafe.Pointer) {
	if !s.private {
		reflect.NewAt(s.typ, to).Elem().Set(reflect.NewAt(s.typ, from).Elem())
	}
	for i := range s.public {
		s.public[i].in(to).Set(s.public[i].in(from))
	}
}

// newList returns the room for a list of the type of n. It starts with copies of the first elements at from.
func (d *Decoder) newList(n *node, room int, from unsafe.Pointer, copied int) (to unsafe.Pointer) {
	elem := n.items.others.shape
	switch {
	case elem.kind == reflect.String:
		list := make([]string, room)
		copy(list, unsafe.Slice((*string)(from), copied))
		return unsafe.Pointer(unsafe.SliceData(list))
	case room == 1:
		to = elem.allocate()
	default:
		// Unlike reflect.MakeSlice, this does not allocate a header too.
		d.headers[0] = sliceHeader{}
		reflect.NewAt(n.typ, unsafe.Pointer(&d.headers[0])).Elem().Grow(room)
		to = d.headers[0].data
	}
	if copied > 1 && !elem.private {
		d.headers = [2]sliceHeader{{to, copied, copied}, {from, copied, copied}}
		reflect.Copy(reflect.NewAt(n.typ, unsafe.Pointer(&d.headers[0])).Elem(), reflect.NewAt(n.typ, unsafe.Pointer(&d.headers[1])).Elem())
		return to
	}
	for i := range uintptr(copied) {
		elem.copyOne(unsafe.Add(to, i*elem.size), unsafe.Add(from, i*elem.size))
	}
	return to
}
