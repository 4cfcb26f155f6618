package wire

import (
	"encoding"
	"encoding/json"
	"math/bits"
	"reflect"
	"slices"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// A jsonCompiler builds the nodes that read JSON. They depend only on the wanted type.
type jsonCompiler struct {
	shapes
	nodes map[nodeKey]*node // also those that are being compiled, since a type may contain itself
}

func compileJSON(t reflect.Type, selected *fieldpath.Set, known shapes) *node {
	n := &node{shape: known.of(t), selected: selected}
	jsonCompiler{known, map[nodeKey]*node{}}.build(n)
	return n
}

func (c jsonCompiler) value(t reflect.Type, selected *fieldpath.Set) *node {
	key := nodeKey{want: t, selected: selected}
	if c.nodes[key] == nil {
		c.nodes[key] = &node{op: opSkip, shape: c.of(t), selected: selected}
		if !passesBy(selected, t) {
			c.build(c.nodes[key])
		}
	}
	return c.nodes[key]
}

func (c jsonCompiler) build(n *node) {
	t := n.typ
	elem := func(inner *fieldpath.Set) (*node, error) { return c.value(t.Elem(), inner), nil }
	n.op = jsonOp(t)
	switch n.op {
	case opPointer:
		n.elem = c.value(t.Elem(), n.selected)
	case opList:
		n.items, _ = byIndex(n.selected, elem)
	case opMap:
		n.values, _ = byKey(n.selected, t.Elem(), elem)
		n.op = mapOp(n, n.selected)
	case opStruct:
		c.members(n)
	default:
	}
}

func jsonOp(t reflect.Type) op {
	switch kind := t.Kind(); {
	case t == timeType:
		return opTime
	case t == quantityType:
		return opQuantity
	case t == intOrStringType:
		return opIntOrString
	case t == fieldsType && fieldSetHoldsBytes:
		return opFieldSet
	case kind == reflect.Pointer:
		return opPointer
	case implements[json.Unmarshaler](t):
		return opItself
	case implements[encoding.TextUnmarshaler](t):
		return opText
	case t == anyType:
		return opAny
	case t == untypedType:
		return opUntyped
	case kind == reflect.String && t != reflect.TypeFor[json.Number]():
		return opString
	case kind == reflect.Bool:
		return opBool
	case isSigned(t):
		return opInt
	case isBytes(t):
		return opBytes
	case kind == reflect.Slice:
		return opList
	case kind == reflect.Map && t.Key().Kind() == reflect.String && !readsOwnJSON(t.Key()):
		return opMap
	case kind == reflect.Struct:
		return opStruct
	default:
		return opStandard
	}
}

func (c jsonCompiler) members(n *node) {
	members, err := namedFields(n.typ)
	if err != nil || len(members) > mostFields || slices.ContainsFunc(members, func(f namedField) bool { return f.unusual }) {
		n.op = opStandard
		return
	}
	for _, member := range members {
		if inner, wanted := n.selected.Member(member.name); wanted {
			n.addField(field{node: c.value(member.typ, inner), place: pieceOf(member.typ, member.offset), name: member.name})
		}
	}
	n.findUnbound()

	n.byName = make([]uint16, 4<<bits.Len(uint(len(n.fields)))) // mostly empty, so that a search ends soon
	for i, f := range n.fields {
		slot := hashName([]byte(f.name))
		for n.byName[slot&(len(n.byName)-1)] != 0 {
			slot++
		}
		n.byName[slot&(len(n.byName)-1)] = uint16(i + 1)
	}
}

// fieldNamed returns a place in fields, or -1. It takes a third of the time of a Go map.
func (n *node) fieldNamed(name []byte) int {
	for slot := hashName(name); ; slot++ {
		if i := int(n.byName[slot&(len(n.byName)-1)]) - 1; i < 0 || n.fields[i].name == string(name) {
			return i
		}
	}
}

// mayRead reports whether the member that some names lead to can make a difference to the result.
func (n *node) mayRead(names ...string) bool {
	if len(names) == 0 {
		return true
	}
	switch n.op {
	case opPointer:
		return n.elem.mayRead(names...)
	case opStruct:
		i := n.fieldNamed([]byte(names[0]))
		return i >= 0 && n.fields[i].mayRead(names[1:]...)
	case opItself, opStandard: // other code sees all of the value
		return true
	default:
		selected, wanted := n.selected, true
		for i := 0; i < len(names) && wanted; i++ {
			selected, wanted = selected.Member(names[i])
		}
		return wanted
	}
}

func hashName(name []byte) int {
	if len(name) == 0 {
		return 0
	}
	return len(name) + 7*int(name[0]) + 31*int(name[len(name)-1])
}
