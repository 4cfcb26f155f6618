package wire

import (
	"cmp"
	"encoding"
	"errors"
	"reflect"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The functions in this file make the value at an offset in a block say what some protobuf says.

var errWireType = errors.New("the protobuf value does not have the type of this field")

// protoStruct is where the time goes. So it reads the usual fields itself: those with a tag of up to
// two bytes, and then a length or a number of up to two. And it compares the usual values itself.
func (d *Decoder) protoStruct(n *node, data []byte, b *block, offset uintptr) error {
	d.depth++
	if d.depth > MaxDepth {
		return errTooDeep
	}
	var seen fieldMarks
	for at := 0; at < len(data); {
		tag, from := shortVarint(data, at)
		short, from := shortVarint(data, from)
		scalar, end := uint64(short), from
		if tag&7 == int(protowire.BytesType) {
			end += short
		}
		if tag < 8 || short < 0 || end > len(data) || tag&5 != 0 {
			s := scanner{data: data, at: at}
			if !s.nextInGeneral() {
				return s.err
			}
			tag, scalar, from, end = s.number<<3|int(s.wireType), s.scalar, s.from, s.at
		}
		at = end
		if tag>>3 >= len(n.byNumber) {
			continue
		}
		f := &n.byNumber[tag>>3]
		if f.node == nil {
			continue
		}
		place, again := offset+uintptr(f.offset), seen.has(f.index)
		seen.add(f.index)

		var err error
		switch shortcut := f.shortcut; {
		case again || f.wireType != protowire.Type(tag&7):
			s := scanner{data: data, at: end, from: from, number: tag >> 3, wireType: protowire.Type(tag & 7), scalar: scalar}
			err = d.protoUnusual(f.node, again, &s, b, place)
			data, at = s.data, s.at
		case shortcut == toString:
			if old := *(*string)(b.read(place)); len(old) != end-from || len(old) > 0 && old != string(data[from:end]) {
				*(*string)(d.write(b, place)) = d.strings.intern(data[from:end])
			}
		case shortcut == toStruct:
			err = d.protoStruct(f.node, data[from:end], b, place)
		case shortcut == toBool:
			set(d, b, place, scalar != 0)
		case shortcut == toInt32:
			set(d, b, place, int32(scalar))
		case shortcut == toBoolPointer:
			err = setPointer(d, b, place, scalar != 0)
		case shortcut == toInt32Pointer:
			err = setPointer(d, b, place, int32(scalar))
		case shortcut == toStringPointer:
			err = d.setStringPointer(b, place, data[from:end])
		default:
			s := scanner{data: data, at: end, from: from, number: tag >> 3, wireType: f.wireType, scalar: scalar}
			err = d.protoValue(f.node, &s, b, place)
			at = s.at
		}
		if err != nil {
			return inField(n.fields[f.index].name, err)
		}
	}
	if !b.blank {
		d.clearAbsent(n, &seen, b, offset)
	}
	d.depth--
	return nil
}

// protoUnusual decodes a field that has another wire type than expected, or has come before. No server's
// encoder causes the latter. The last value counts, but all parts of a list or a map do: they are gathered.
func (d *Decoder) protoUnusual(n *node, again bool, s *scanner, b *block, offset uintptr) error {
	b.blank = b.blank && !again
	if !again || n.op < opList {
		return d.protoValue(n, s, b, offset)
	}
	if err := d.spend(2, uintptr(len(s.data))); err != nil {
		return err
	}
	var parts, others []byte
	all := scanner{data: s.data}
	for start := 0; all.next(); start = all.at {
		if all.number == s.number {
			parts = append(parts, s.data[start:all.at]...)
		} else if all.at > s.at {
			others = append(others, s.data[start:all.at]...)
		}
	}
	// What is left for the caller keeps the earlier fields, since another list may have to be gathered too.
	s.data = append(s.data[:s.at:s.at], others...)
	run := scanner{data: parts}
	run.next()
	return cmp.Or(all.err, d.protoValue(n, &run, b, offset))
}

// protoValue decodes the field that s has stopped at. For a list or a map it moves s to the last of their fields.
func (d *Decoder) protoValue(n *node, s *scanner, b *block, offset uintptr) error {
	switch n.op {
	case opSkip:
		d.clear(pieceOf(n.typ, 0), b, offset)
		return nil
	case opPointer:
		var inner block
		if err := d.openPointer(&inner, n, b, offset); err != nil {
			return err
		}
		err := d.protoValue(n.elem, s, &inner, 0)
		d.closePointer(&inner, b, offset)
		return err
	case opList:
		return d.protoList(n, s, b, offset)
	default:
	}
	if s.wireType != n.op.wireType() {
		return errWireType
	}
	switch n.op {
	case opStruct:
		return d.protoStruct(n, s.bytes(), b, offset)
	case opString:
		d.setString(b, offset, s.bytes())
	case opBool:
		set(d, b, offset, s.scalar != 0)
	case opInt, opUint:
		d.setInt(b, offset, n.size, int64(s.scalar)<<(64-n.bits)>>(64-n.bits))
	case opFloat:
		set(d, b, offset, s.scalar)
	case opBytes:
		d.setBytes(b, offset, s.bytes())
	case opMap:
		return d.protoMap(n, s, b, offset)
	case opStringMap:
		return protoEntries(d, s, &d.stringEntries, b, offset)
	case opBytesMap:
		return protoEntries(d, s, &d.bytesEntries, b, offset)
	case opQuantityMap:
		return protoEntries(d, s, &d.quantityEntries, b, offset)
	default:
		return d.protoLeaf(n, s.bytes(), b, offset)
	}
	return nil
}

func (o op) wireType() protowire.Type {
	switch o {
	case opBool, opInt, opUint:
		return protowire.VarintType
	case opFloat:
		return protowire.Fixed64Type
	default:
		return protowire.BytesType
	}
}

// protoLeaf decodes a value whose type has a decoder of its own.
func (d *Decoder) protoLeaf(n *node, data []byte, b *block, offset uintptr) (err error) {
	switch n.op {
	case opTime, opUTC:
		var t metav1.Time
		err = t.Unmarshal(data)
		if n.op == opUTC {
			t.Time = t.UTC()
		}
		set[time.Time](d, b, offset, t.Time)
	case opMicroTime:
		var t metav1.MicroTime
		err = t.Unmarshal(data)
		set(d, b, offset, t)
	case opQuantity:
		*(*resource.Quantity)(d.write(b, offset)), err = d.protoQuantity(data)
	default:
		value := reflect.New(n.typ)
		if n.op == opItself {
			err = value.Interface().(protoUnmarshaler).Unmarshal(lend(n.typ, data))
		} else if len(data) > 0 { // as in JSON, which leaves an empty string out
			err = value.Interface().(encoding.TextUnmarshaler).UnmarshalText(lend(n.typ, data))
		}
		d.setDecoded(n, b, offset, value)
	}
	return err
}

func (d *Decoder) protoQuantity(message []byte) (resource.Quantity, error) {
	text, _, err := pair(message)
	if err != nil || text == nil {
		return resource.Quantity{}, err
	}
	return d.strings.quantity(text)
}

func (d *Decoder) protoList(n *node, s *scanner, b *block, offset uintptr) error {
	var l list
	count := s.runLength()
	if err := l.open(d, n, b, offset, count); err != nil {
		return err
	}
	packedAs := n.items.others.op.wireType()
	for i := range count {
		if i > 0 {
			s.next()
		}
		var err error
		if packedAs != protowire.BytesType && s.wireType == protowire.BytesType {
			err = d.protoPacked(&l, scanner{data: s.bytes(), wireType: packedAs})
		} else {
			elem, at := l.next(d)
			if elem.op == opStruct && s.wireType == protowire.BytesType {
				err = d.protoStruct(elem, s.bytes(), &l.block, at)
			} else {
				err = d.protoValue(elem, s, &l.block, at)
			}
		}
		if err != nil {
			return err
		}
	}
	l.close(d, b, offset)
	return nil
}

// protoPacked adds the numbers that one field holds.
func (d *Decoder) protoPacked(l *list, s scanner) error {
	for s.at < len(s.data) && s.value() {
		elem, at := l.next(d)
		if err := cmp.Or(d.spend(1, elem.size), d.protoValue(elem, &s, &l.block, at)); err != nil {
			return err
		}
	}
	return s.err
}

// protoEntries decodes a map of strings, bytes or quantities.
func protoEntries[V string | []byte | resource.Quantity](d *Decoder, s *scanner, entries *stack[V], b *block, offset uintptr) error {
	m := entries.open(*(*map[string]V)(b.read(offset)))
	for more := true; more; more = s.again() {
		key, value, err := s.entry()
		if err != nil {
			return err
		}
		switch m := any(&m).(type) {
		case *mapBuilder[string]:
			err = d.addString(m, key, value)
		case *mapBuilder[[]byte]:
			err = d.addBytes(m, key, value)
		case *mapBuilder[resource.Quantity]:
			q, invalid := d.protoQuantity(value)
			err = cmp.Or(invalid, d.addQuantity(m, key, q))
		}
		if err != nil {
			return err
		}
	}
	m.store(d, b, offset)
	return nil
}

func (d *Decoder) protoMap(n *node, s *scanner, b *block, offset uintptr) error {
	d.depth++
	if d.depth > MaxDepth {
		return errTooDeep
	}
	m := openMap(n, b, offset)
	for more := true; more; more = s.again() {
		if s.wireType != protowire.BytesType {
			return errWireType
		}
		key, _, err := pair(s.bytes())
		if elem := n.values.of(string(key)); err == nil && elem != nil {
			err = d.protoMapValue(&m, elem, key, s.bytes())
		}
		if err != nil {
			return err
		}
	}
	m.store(d, b, offset, false)
	d.depth--
	return nil
}

func (d *Decoder) protoMapValue(m *reflectedMap, elem *node, key, entry []byte) error {
	const valueNumber = 2
	err, found := m.begin(d, key), false
	for s := (scanner{data: entry}); err == nil && s.next(); {
		if s.number == valueNumber {
			err = d.protoValue(elem, &s, &m.slot, 0)
			found, m.slot.blank = true, false
		}
	}
	if !found {
		d.clear(pieceOf(elem.typ, 0), &m.slot, 0)
	}
	m.end()
	return err
}
