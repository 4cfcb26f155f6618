package wire

import (
	"math/bits"
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// A node says how one format is decoded into one Go type. The compilers build a graph of
// nodes, which has a cycle if the type contains itself. A finished node never changes.
type node struct {
	op op
	*shape

	elem   *node                 // of a pointer
	items  choice[int, *node]    // of a list
	values choice[string, *node] // of a map; nil for a key that is left out

	// These are for a struct.
	fields   []field
	unbound  []piece // what no field fills, and so must be zero
	all      fieldMarks
	byNumber []numbered // in protobuf
	byName   []uint16   // in JSON: a hash table of the places in fields, plus one

	bits     int            // of an integer in protobuf
	selected *fieldpath.Set // in JSON, where the type does not say which members there are
}

// An op is a way to decode a value.
type op uint8

const (
	opSkip op = iota // the value is not selected, and stays zero
	opString
	opBool
	opInt
	opUint
	opFloat
	opBytes
	opTime      // a metav1.Time
	opMicroTime // a metav1.MicroTime
	opUTC       // a time.Time, from a metav1.Time
	opQuantity
	opIntOrString
	opFieldSet // a metav1.FieldsV1 that holds bytes
	opText     // by the type's UnmarshalText
	opItself   // by the type's Unmarshal or UnmarshalJSON
	opStandard // by the API server's own JSON parser
	opAny
	opUntyped // a map[string]any
	opPointer
	opStruct

	// In protobuf, a value with one of these ops is a run of fields.
	opList
	opMap
	opStringMap
	opBytesMap
	opQuantityMap
)

// A field is a member of a struct that the input may have.
type field struct {
	*node
	place piece
	name  string // in JSON; empty if it is inline

	// flat is true of a protobuf message whose fields are those of the enclosing Go struct. It has no place of its own.
	flat bool
}

// mostFields is the number of fields in a struct that a node can fill.
const mostFields = 256

// fieldMarks has one bit for each place in a node's fields.
type fieldMarks [mostFields / 64]uint64

func (m *fieldMarks) has(i uint8) bool { return m[i/64]&(1<<(i%64)) != 0 }

func (m *fieldMarks) add(i uint8) { m[i/64] |= 1 << (i % 64) }

func (n *node) addField(f field) {
	n.all.add(uint8(len(n.fields)))
	n.fields = append(n.fields, f)
}

// A numbered has all that the protobuf decoder needs of a usual field, close together in memory.
type numbered struct {
	node     *node // nil if the field is not wanted
	offset   uint32
	index    uint8 // in fields
	wireType protowire.Type
	shortcut shortcut
}

// A shortcut names one of the commonest types of field.
type shortcut uint8

const (
	noShortcut shortcut = iota
	toString
	toStruct
	toBool
	toInt32
	toStringPointer
	toBoolPointer
	toInt32Pointer
)

// numberedField may be given a node that is still being compiled, which then goes without a shortcut.
func numberedField(f field, index int) numbered {
	entry, value := numbered{node: f.node, offset: uint32(f.place.offset), index: uint8(index)}, f.node
	if f.op == opPointer && f.elem != nil {
		value = f.elem
	}
	var plain, pointed shortcut
	switch {
	case value.op == opString:
		plain, pointed = toString, toStringPointer
	case value.op == opStruct:
		plain = toStruct
	case value.op == opBool:
		plain, pointed = toBool, toBoolPointer
	case value.op == opInt && value.size == 4:
		plain, pointed = toInt32, toInt32Pointer
	}
	entry.wireType, entry.shortcut = value.op.wireType(), plain
	if value != f.node {
		entry.shortcut = pointed
	}
	return entry
}

// findUnbound notes the parts of the struct that none of its fields fills.
func (n *node) findUnbound() {
	bound := map[piece]bool{}
	n.addPlaces(bound)
	var search func(t reflect.Type, offset uintptr)
	search = func(t reflect.Type, offset uintptr) {
		for member := range t.Fields() {
			switch place := pieceOf(member.Type, offset+member.Offset); {
			case bound[place]:
			case member.Anonymous && member.Type.Kind() == reflect.Struct:
				search(member.Type, place.offset)
			default:
				n.unbound = append(n.unbound, place)
			}
		}
	}
	search(n.typ, 0)
}

func (n *node) addPlaces(places map[piece]bool) {
	for _, f := range n.fields {
		if f.flat {
			f.addPlaces(places)
		} else {
			places[f.place] = true
		}
	}
}

// clearAbsent empties what the base has in a struct, and the input has not.
func (d *Decoder) clearAbsent(n *node, seen *fieldMarks, b *block, offset uintptr) {
	for word := 0; word*64 < len(n.fields); word++ {
		for absent := n.all[word] &^ seen[word]; absent != 0; absent &= absent - 1 {
			switch f := &n.fields[word*64+bits.TrailingZeros64(absent)]; {
			case f.place.isNil(b.read(offset)):
			case f.flat:
				d.clearAbsent(f.node, new(fieldMarks), b, offset)
			default:
				d.clear(f.place, b, offset)
			}
		}
	}
	for i := range n.unbound {
		if place := &n.unbound[i]; !place.isNil(b.read(offset)) {
			d.clear(*place, b, offset)
		}
	}
}

// A piece is a value inside a larger one.
type piece struct {
	typ       reflect.Type
	offset    uintptr
	reference bool // it starts with a pointer, and is zero if that is nil
}

func pieceOf(t reflect.Type, offset uintptr) piece {
	switch t.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.String, reflect.Interface:
		return piece{t, offset, true}
	default:
		return piece{t, offset, false}
	}
}

func (p *piece) in(outer unsafe.Pointer) reflect.Value {
	return reflect.NewAt(p.typ, unsafe.Add(outer, p.offset)).Elem()
}

// isNil is a quick test for the usual way in which a piece is zero.
func (p *piece) isNil(outer unsafe.Pointer) bool {
	return p.reference && *(*unsafe.Pointer)(unsafe.Add(outer, p.offset)) == nil
}

func (d *Decoder) clear(p piece, b *block, offset uintptr) {
	for _, c := range unsafe.Slice((*byte)(b.read(offset+p.offset)), p.typ.Size()) {
		if c != 0 {
			p.in(d.write(b, offset)).SetZero()
			return
		}
	}
}
