package wire

import (
	"reflect"
	"unsafe"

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
	unbound  []piece  // what no field fills, and so must be zero
	byNumber []uint16 // in protobuf: the place in fields, plus one
	wanted   fieldSet // in protobuf
	byName   []uint16 // in JSON: a hash table of the same places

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

func (m *fieldMarks) has(i int) bool { return m[uint8(i)/64]&(1<<(i&63)) != 0 }

func (m *fieldMarks) add(i int) { m[uint8(i)/64] |= 1 << (i & 63) }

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
	for i := range n.fields {
		switch f := &n.fields[i]; {
		case seen.has(i):
		case f.flat:
			d.clearAbsent(f.node, new(fieldMarks), b, offset)
		case !f.place.isNil(b.read(offset)):
			d.clear(f.place, b, offset)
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
