package wire

import (
	"reflect"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// This file decodes JSON into maps, slices and scalars, as in an unstructured object.

var untypedType = reflect.TypeFor[map[string]any]()

func jsonAny(selected *fieldpath.Set) jsonFunc {
	return func(d *Decoder, dst reflect.Value) error {
		*dst.Addr().Interface().(*any), _ = d.untyped(selected)
		return nil
	}
}

func jsonUntyped(selected *fieldpath.Set) jsonFunc {
	return func(d *Decoder, dst reflect.Value) error {
		if d.json.peek() != '{' {
			return jsonStandard(d, dst)
		}
		*dst.Addr().Interface().(*map[string]any) = d.untypedObject(selected)
		return nil
	}
}

// untyped consumes a value. It returns what [fieldpath.Set.Pick] would, and leaves errors in the cursor.
func (d *Decoder) untyped(selected *fieldpath.Set) (value any, ok bool) {
	c := &d.json
	switch next := c.peek(); {
	case next == '{':
		return d.untypedObject(selected), true
	case next == '[':
		return d.untypedList(selected), true
	case !selected.SelectsLeaf():
		c.skip()
		return nil, false
	case next == '"':
		return d.strings.internAsAny(c.text()), true
	case c.word("true"), c.word("false"):
		return next == 't', true
	case c.word("null"):
		return nil, true
	}
	if n, ok := c.integer(); ok {
		return n, true
	}
	var number any
	c.failIf(jsonStandard(d, reflect.ValueOf(&number).Elem()))
	return number, true
}

func (d *Decoder) untypedObject(selected *fieldpath.Set) map[string]any {
	c, object := &d.json, map[string]any{}
	c.failIf(d.spend(1, mapSize))
	for more := c.enter('}'); more; more = c.next('}') {
		name := c.key()
		inner, wanted := selected.Member(string(name))
		if !wanted {
			c.skip()
			continue
		}
		key := d.strings.intern(name)
		c.failIf(d.spendOnEntry(len(object), stringEntrySize+anySize))
		if kind := partKindOf(key, untypedType); kind != notAPart && inner == nil && c.peek() == '{' {
			object[key] = d.untypedPart(kind)
		} else if value, ok := d.untyped(inner); ok {
			object[key] = value
		}
	}
	return object
}

func (d *Decoder) untypedPart(kind partKind) (part map[string]any) {
	_ = reusingJSON(kind, jsonUntyped(nil))(d, reflect.ValueOf(&part).Elem()) // an object leaves its errors in the cursor
	return part
}

func (d *Decoder) untypedList(selected *fieldpath.Set) []any {
	var room [8]any
	c, list := &d.json, room[:0]
	c.failIf(d.spend(1, sliceSize))
	for more := c.enter(']'); more; more = c.next(']') {
		c.failIf(d.spend(2, anySize)) // its place, and the value that this points to
		element, _ := d.untyped(selected.Element(len(list)))
		list = append(list, element)
	}
	return append(make([]any, 0, len(list)), list...)
}
