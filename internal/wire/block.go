package wire

import (
	"bytes"
	"reflect"
	"unsafe"
)

// A block is the memory that one pointer or list leads to, while it is decoded.
//
// It starts as the base's own memory, which others may be reading. Each decoded value is compared with
// what is there, and the first that differs makes the decoder copy the block. So equal parts are shared
// and cost no allocation, the input is read once, and the result never depends on what the base holds.
type block struct {
	at   unsafe.Pointer
	node *node // of the pointer or the list
	room int   // the number of elements in a list

	borrowed bool // the memory is the base's
	changed  bool // it differs from the base's
	blank    bool // the value that is being decoded was zero, so absent fields need no clearing
}

func (b *block) read(offset uintptr) unsafe.Pointer { return unsafe.Add(b.at, offset) }

// write returns a place in the block that may be written to.
func (d *Decoder) write(b *block, offset uintptr) unsafe.Pointer {
	if b.borrowed {
		d.own(b)
	}
	b.changed = true
	return unsafe.Add(b.at, offset)
}

func (d *Decoder) own(b *block) {
	base := b.at
	b.borrowed, b.changed = false, true
	if b.node.op == opList {
		b.at = d.newList(b.node, b.room, base, b.room)
		return
	}
	b.at = b.node.elem.allocate()
	b.node.elem.copyOne(b.at, base)
}

// set stores a value that has no parts.
func set[T comparable](d *Decoder, b *block, offset uintptr, value T) {
	if *(*T)(b.read(offset)) != value {
		*(*T)(d.write(b, offset)) = value
	}
}

func (d *Decoder) setString(b *block, offset uintptr, text []byte) {
	if *(*string)(b.read(offset)) != string(text) {
		*(*string)(d.write(b, offset)) = d.strings.intern(text)
	}
}

// setPointer stores a pointer to a number or a flag.
func setPointer[T bool | int32](d *Decoder, b *block, offset uintptr, value T) error {
	if old := *(**T)(b.read(offset)); old == nil || *old != value {
		*(**T)(d.write(b, offset)) = new(value)
	}
	return d.spend(1, unsafe.Sizeof(value))
}

func (d *Decoder) setStringPointer(b *block, offset uintptr, text []byte) error {
	if old := *(**string)(b.read(offset)); old == nil || *old != string(text) {
		*(**string)(d.write(b, offset)) = new(d.strings.intern(text))
	}
	return d.spend(1, unsafe.Sizeof(""))
}

// setInt stores the low bytes of n in an integer of this size.
func (d *Decoder) setInt(b *block, offset, size uintptr, n int64) {
	switch size {
	case 8:
		set(d, b, offset, n)
	case 4:
		set(d, b, offset, int32(n))
	case 2:
		set(d, b, offset, int16(n))
	default:
		set(d, b, offset, int8(n))
	}
}

func (d *Decoder) setBytes(b *block, offset uintptr, data []byte) {
	if !sameBytes(*(*[]byte)(b.read(offset)), data) {
		*(*[]byte)(d.write(b, offset)) = cloneBytes(data)
	}
}

// sameBytes also wants no spare room, as does every shared list: two readers would append into it.
func sameBytes(base, data []byte) bool {
	return base != nil && len(base) == cap(base) && bytes.Equal(base, data)
}

func cloneBytes(data []byte) []byte {
	clone := make([]byte, len(data))
	copy(clone, data)
	return clone
}

// setDecoded stores a value that other code has decoded.
func (d *Decoder) setDecoded(n *node, b *block, offset uintptr, pointer reflect.Value) {
	if b.blank || !n.comparable || !reflect.DeepEqual(pointer.Interface(), reflect.NewAt(n.typ, b.read(offset)).Interface()) {
		reflect.NewAt(n.typ, d.write(b, offset)).Elem().Set(pointer.Elem())
	}
}

// openPointer makes inner the block that a pointer leads to. Decode the value, and then call closePointer.
func (d *Decoder) openPointer(inner *block, n *node, b *block, offset uintptr) error {
	if err := d.spend(1, n.elem.size); err != nil {
		return err
	}
	switch base := *(*unsafe.Pointer)(b.read(offset)); {
	case base == nil:
		*inner = block{at: n.elem.allocate(), changed: true, blank: true}
	case n.elem.private:
		*inner = block{at: base, node: n}
		d.own(inner)
	default:
		*inner = block{at: base, node: n, borrowed: true}
	}
	return nil
}

func (d *Decoder) closePointer(inner, b *block, offset uintptr) {
	if inner.changed {
		*(*unsafe.Pointer)(d.write(b, offset)) = inner.at
	}
}

// A list is the block of a list, while its elements are decoded.
type list struct {
	block
	length   int // of what has been decoded
	fromBase int // the number of elements that start as the base's
}

// open starts a list. If the number of its elements is not known, count is 0.
func (l *list) open(d *Decoder, n *node, b *block, offset uintptr, count int) error {
	elem, base := n.items.others, *(*sliceHeader)(b.read(offset))
	if err := d.spend(count, elem.size); err != nil {
		return err
	}
	l.at, l.node, l.room, l.fromBase = base.data, n, base.length, base.length
	switch {
	case d.plan.recycles && base.length == 0 && count <= base.capacity:
		l.room, l.changed = base.capacity, true
	case count > 0 && count != base.length:
		l.resize(d, count)
	case base.length == 0:
	case elem.private || base.capacity > base.length:
		l.resize(d, base.length)
	default:
		l.borrowed = true
	}
	return nil
}

func (l *list) resize(d *Decoder, room int) {
	l.fromBase = min(l.fromBase, room)
	kept := max(l.length, l.fromBase)
	old := l.at
	l.at, l.room, l.borrowed, l.changed = d.newList(l.node, room, old, kept), room, false, true
	if elem := l.node.items.others; elem.private { // newList has left those parts out, but these are not the base's
		for i := range uintptr(l.length) {
			reflect.NewAt(elem.typ, l.read(i*elem.size)).Elem().Set(reflect.NewAt(elem.typ, unsafe.Add(old, i*elem.size)).Elem())
		}
	}
}

// next adds an element, and returns its node and its offset. One that the base lacks
// starts as a copy of the one before it, with which it often has parts in common.
func (l *list) next(d *Decoder) (*node, uintptr) {
	if l.length == l.room {
		l.resize(d, max(1, 2*l.room))
	}
	i := l.length
	elem := l.node.items.of(i)
	offset := uintptr(i) * elem.size
	l.length, l.blank = i+1, i >= l.fromBase
	if l.blank && i > 0 && d.plan.bases != nil && elem.op == opStruct {
		elem.copyOne(l.read(offset), l.read(offset-elem.size))
		l.blank = false
	}
	return elem, offset
}

func (l *list) close(d *Decoder, b *block, offset uintptr) {
	switch {
	case d.plan.recycles && l.at != nil:
	case l.length == 0:
		if base := *(*sliceHeader)(b.read(offset)); base.data == nil || base.capacity > 0 {
			*(*sliceHeader)(d.write(b, offset)) = sliceHeader{data: unsafe.Pointer(&noElements)}
		}
		return
	case l.length < l.room:
		l.resize(d, l.length)
	}
	if l.changed {
		*(*sliceHeader)(d.write(b, offset)) = sliceHeader{l.at, l.length, l.room}
	}
}

// noElements is what an empty list points to, since it must not be nil.
var noElements uint64
