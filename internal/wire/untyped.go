package wire

import (
	"math"
	"reflect"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// This file decodes JSON into maps, slices and scalars, as in an unstructured object. Each function
// consumes a value, returns its base if that says the same, and leaves errors in the cursor.

var untypedType = reflect.TypeFor[map[string]any]()

func (d *Decoder) jsonUntyped(n *node, b *block, offset uintptr) {
	if n.op == opUntyped {
		if object, same := d.untypedObject(n.selected, *(*map[string]any)(b.read(offset))); !same {
			*(*map[string]any)(d.write(b, offset)) = object
		}
	} else if value, same := d.untyped(n.selected, *(*any)(b.read(offset))); !same {
		*(*any)(d.write(b, offset)) = value
	}
}

// untyped returns what [fieldpath.Set.Pick] would.
func (d *Decoder) untyped(selected *fieldpath.Set, base any) (value any, same bool) {
	c := &d.json
	switch next := c.peek(); {
	case next == '{':
		object, _ := base.(map[string]any)
		return d.untypedObject(selected, object)
	case next == '[':
		return d.untypedList(selected, base)
	case !selected.SelectsLeaf():
		c.skip()
		return nil, base == nil
	case next == '"':
		text := c.text()
		if old, ok := base.(string); ok && old == string(text) {
			return base, true
		}
		return d.strings.internAsAny(text), false
	case c.word("true"), c.word("false"):
		return next == 't', base == (next == 't')
	case c.word("null"):
		return nil, base == nil
	}
	return d.untypedNumber(base)
}

func (d *Decoder) untypedNumber(base any) (value any, same bool) {
	if n, ok := d.json.integer(); ok {
		if base == n {
			return base, true
		}
		return n, false
	}
	number := new(any)
	d.json.failIf(d.parseInto(reflect.ValueOf(number)))
	if old, ok := base.(float64); ok {
		fraction, ok := (*number).(float64)
		return *number, ok && math.Float64bits(old) == math.Float64bits(fraction)
	}
	_, isInteger := base.(int64)
	return *number, isInteger && base == *number
}

func (d *Decoder) untypedObject(selected *fieldpath.Set, base map[string]any) (object map[string]any, same bool) {
	c := &d.json
	c.failIf(d.spend(1, mapSize))
	more := c.enter('}')
	if !more && base != nil && len(base) == 0 { // half of the values in managed fields
		return base, true
	}
	m := d.untypedEntries.open(base)
	for ; more; more = c.next('}') {
		key, inner, wanted := c.key(), selected, true
		if selected != nil {
			inner, wanted = selected.Member(string(key))
			next := c.peek()
			wanted = wanted && (inner.SelectsLeaf() || next == '{' || next == '[')
		}
		if !wanted {
			c.skip()
			continue
		}
		old, has := base[string(key)]
		value, same := d.untyped(inner, old)
		c.failIf(m.add(d, key, value, has && same))
	}
	return m.close(d)
}

// untypedList takes the base in its interface, since putting a list there allocates.
func (d *Decoder) untypedList(selected *fieldpath.Set, base any) (value any, same bool) {
	c, from := &d.json, len(d.untypedEntries)
	old, _ := base.([]any)
	same = old != nil && len(old) == cap(old)
	c.failIf(d.spend(1, sliceSize))
	var element any
	for more := c.enter(']'); more; more = c.next(']') {
		c.failIf(d.spend(2, anySize)) // its place, and the value that this points to
		i := len(d.untypedEntries) - from
		switch { // as in a typed list, an element that the base lacks is decoded beside the one before it
		case i < len(old):
			element = old[i]
		case d.plan.bases == nil:
			element = nil
		}
		var equal bool
		element, equal = d.untyped(selected.Element(i), element)
		d.untypedEntries, same = append(d.untypedEntries, entry[any]{value: element}), same && equal
	}
	elements := d.untypedEntries[from:]
	d.untypedEntries = d.untypedEntries[:from]
	if same && len(elements) == len(old) {
		return base, true
	}
	list := make([]any, len(elements))
	for i := range list {
		list[i] = elements[i].value
	}
	return list, false
}
