package wire

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"math"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "sigs.k8s.io/json"
)

// The functions in this file consume the next value of d.json, and make the value at an offset in a block say the same.
//
// The result must be what the API server's own parser gives. So they handle only the usual values
// of the usual types. They hand all else to that parser, which also words the errors.

func (d *Decoder) jsonValue(n *node, b *block, offset uintptr) error {
	c := &d.json
	switch next := c.peek(); {
	case n.op == opSkip:
		c.skip()
		d.clear(pieceOf(n.typ, 0), b, offset)
	case n.op == opAny, n.op == opUntyped && next == '{':
		d.jsonUntyped(n, b, offset)
	case next == 'n' && n.op != opItself && n.op != opStandard && c.word("null"):
		d.clear(pieceOf(n.typ, 0), b, offset)
	case n.op == opPointer:
		var inner block
		if err := d.openPointer(&inner, n, b, offset); err != nil {
			return err
		}
		err := d.jsonValue(n.elem, &inner, 0)
		d.closePointer(&inner, b, offset)
		return err
	case next == '"':
		return d.jsonString(n, b, offset)
	case next == '{':
		return d.jsonObject(n, b, offset)
	case n.op == opList && next == '[':
		return d.jsonList(n, b, offset)
	case n.op == opBool && (c.word("true") || c.word("false")):
		set(d, b, offset, next == 't')
	case n.op == opInt, n.op == opIntOrString:
		return d.jsonInteger(n, b, offset)
	default:
		return d.jsonOther(n, b, offset)
	}
	return nil
}

func (d *Decoder) jsonString(n *node, b *block, offset uintptr) (err error) {
	c := &d.json
	switch n.op {
	case opString:
		d.setString(b, offset, c.text())
	case opBytes:
		var data []byte
		data, err = base64.StdEncoding.AppendDecode([]byte{}, c.text())
		if !sameBytes(*(*[]byte)(b.read(offset)), data) {
			*(*[]byte)(d.write(b, offset)) = data[:len(data):len(data)]
		}
	case opTime:
		var parsed time.Time
		parsed, err = time.Parse(time.RFC3339, string(c.text()))
		set(d, b, offset, parsed.Local())
	case opQuantity:
		*(*resource.Quantity)(d.write(b, offset)), err = d.jsonQuantity()
	case opIntOrString:
		set(d, b, offset, intstr.FromString(d.strings.intern(c.text())))
	case opText:
		value := reflect.New(n.typ)
		err = value.Interface().(encoding.TextUnmarshaler).UnmarshalText(lend(n.typ, c.text()))
		d.setDecoded(n, b, offset, value)
	default:
		err = d.jsonOther(n, b, offset)
	}
	return err
}

func (d *Decoder) jsonQuantity() (q resource.Quantity, err error) {
	value := d.json.skip()
	switch {
	case d.json.err != nil:
		return q, d.json.err
	case value[0] == '"':
		return d.strings.quantity(bytes.TrimSpace(value[1 : len(value)-1]))
	case !json.Valid(value):
		return q, errBadJSON
	case string(value) == "null":
		return q, nil
	default:
		return d.strings.quantity(value)
	}
}

func (d *Decoder) jsonInteger(n *node, b *block, offset uintptr) error {
	start := d.json.at
	value, ok := d.json.integer()
	switch unused := 64 - 8*n.size; {
	case ok && n.op == opInt && value<<unused>>unused == value:
		d.setInt(b, offset, n.size, value)
	case ok && n.op == opIntOrString && math.MinInt32 <= value && value <= math.MaxInt32:
		set(d, b, offset, intstr.FromInt32(int32(value)))
	default:
		d.json.at = start
		return d.jsonOther(n, b, offset)
	}
	return nil
}

// jsonOther leaves a value to its type's own method, or to the API server's parser.
func (d *Decoder) jsonOther(n *node, b *block, offset uintptr) error {
	value := reflect.New(n.typ)
	if err := d.parseInto(value); err != nil {
		return err
	}
	trimInside(value.Elem(), n.selected)
	d.setDecoded(n, b, offset, value)
	return nil
}

func (d *Decoder) parseInto(pointer reflect.Value) error {
	t, start := pointer.Type().Elem(), d.json.at
	d.vet(t)
	text := d.json.data[start:d.json.at]
	own, decodesItself := pointer.Interface().(json.Unmarshaler)
	switch {
	case d.json.err != nil:
		return d.json.err
	case !decodesItself: // the parser may hand parts of the text to a user's methods, so it gets a copy
		return kjson.UnmarshalCaseSensitivePreserveInts(bytes.Clone(text), pointer.Interface())
	case t != fieldsType && !json.Valid(text): // a field set is only stored, and checking it would take longer than all else
		return errBadJSON
	default:
		return own.UnmarshalJSON(lend(t, text))
	}
}

func (d *Decoder) jsonObject(n *node, b *block, offset uintptr) error {
	switch n.op {
	case opStruct:
		return d.jsonStruct(n, b, offset)
	case opStringMap:
		return d.jsonStringMap(b, offset)
	case opQuantityMap:
		return d.jsonQuantityMap(b, offset)
	case opMap, opBytesMap:
		return d.jsonMap(n, b, offset)
	case opFieldSet:
		d.setBytes(b, offset, d.json.skip())
		return nil
	default:
		return d.jsonOther(n, b, offset)
	}
}

func (d *Decoder) jsonStruct(n *node, b *block, offset uintptr) error {
	var seen fieldMarks
	c := &d.json
	for more := c.enter('}'); more; more = c.next('}') {
		i := n.fieldNamed(c.key())
		if i < 0 {
			c.skip()
			continue
		}
		b.blank = b.blank && !seen.has(uint8(i)) // of a member that comes twice, the last counts
		seen.add(uint8(i))
		f := &n.fields[i]
		if f.op == opString && c.peek() == '"' {
			d.setString(b, offset+f.place.offset, c.text())
		} else if err := d.jsonValue(f.node, b, offset+f.place.offset); err != nil {
			return inField(f.name, err)
		}
	}
	if !b.blank {
		d.clearAbsent(n, &seen, b, offset)
	}
	return nil
}

func (d *Decoder) jsonList(n *node, b *block, offset uintptr) error {
	var l list
	c := &d.json
	c.failIf(l.open(d, n, b, offset, 0))
	for more := c.enter(']'); more; more = c.next(']') {
		if err := d.spend(1, n.items.others.size); err != nil {
			return err
		}
		elem, at := l.next(d)
		if err := d.jsonValue(elem, &l.block, at); err != nil {
			return err
		}
	}
	l.close(d, b, offset)
	return nil
}

func (d *Decoder) jsonStringMap(b *block, offset uintptr) error {
	c, m := &d.json, d.stringEntries.open(*(*map[string]string)(b.read(offset)))
	c.failIf(d.spend(1, mapSize))
	for more := c.enter('}'); more; more = c.next('}') {
		var text []byte
		key := c.key()
		if c.peek() == '"' {
			text = c.text()
		} else if err := d.parseInto(reflect.ValueOf(new(string))); err != nil { // only null passes
			return err
		}
		c.failIf(d.addString(&m, key, text))
	}
	m.store(d, b, offset)
	return nil
}

func (d *Decoder) jsonQuantityMap(b *block, offset uintptr) error {
	c, m := &d.json, d.quantityEntries.open(*(*map[string]resource.Quantity)(b.read(offset)))
	c.failIf(d.spend(1, mapSize))
	for more := c.enter('}'); more; more = c.next('}') {
		key := c.key()
		q, err := d.jsonQuantity()
		if err != nil {
			return err
		}
		c.failIf(d.addQuantity(&m, key, q))
	}
	m.store(d, b, offset)
	return nil
}

func (d *Decoder) jsonMap(n *node, b *block, offset uintptr) error {
	c, m := &d.json, openMap(n, b, offset)
	c.failIf(d.spend(1, mapSize))
	for more := c.enter('}'); more; more = c.next('}') {
		key := c.key()
		elem := n.values.of(string(key))
		if elem == nil {
			c.skip()
			continue
		}
		c.failIf(m.begin(d, key))
		if err := d.jsonValue(elem, &m.slot, 0); err != nil {
			return err
		}
		m.end()
	}
	m.store(d, b, offset, n.values.others != nil) // a map that is left with none of its keys is nil in protobuf too
	return nil
}
