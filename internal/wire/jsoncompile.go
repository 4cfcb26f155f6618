package wire

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// A jsonFunc consumes the next value of d.json, and stores it in dst.
//
// The result must be what the API server's own parser gives. So these functions handle only the
// usual values of the usual types. They hand all else to that parser, which also words the errors.
type jsonFunc func(d *Decoder, dst reflect.Value) error

// A jsonCompiler remembers the functions that it has built, since a type may contain itself.
type jsonCompiler map[jsonTarget]*jsonFunc

type jsonTarget struct {
	typ      reflect.Type
	selected *fieldpath.Set
}

func (c jsonCompiler) value(t reflect.Type, selected *fieldpath.Set) jsonFunc {
	target := jsonTarget{t, selected}
	switch decode := c[target]; {
	case passesBy(selected, t):
		return skipJSON
	case decode == nil:
		c[target] = new(jsonFunc)
		*c[target] = c.build(t, selected)
	case *decode == nil:
		return func(d *Decoder, dst reflect.Value) error { return (*decode)(d, dst) }
	}
	return *c[target]
}

func (c jsonCompiler) build(t reflect.Type, selected *fieldpath.Set) jsonFunc {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[metav1.Time]():
		return jsonTime
	case kind == reflect.Pointer:
		return jsonPointer(c.value(t.Elem(), selected))
	case implements[json.Unmarshaler](t):
		return jsonItself(t, selected)
	case implements[encoding.TextUnmarshaler](t):
		return jsonText
	case t == anyType:
		return jsonAny(selected)
	case t == untypedType:
		return jsonUntyped(selected)
	case t == stringMapType && selected == nil:
		return jsonStringMap
	case kind == reflect.String && t != reflect.TypeFor[json.Number]():
		return jsonString
	case kind == reflect.Bool:
		return jsonBool
	case isSigned(t):
		return jsonInt
	case isBytes(t):
		return jsonBytes
	case kind == reflect.Slice:
		elements, _ := byIndex(selected, func(inner *fieldpath.Set) (jsonFunc, error) { return c.value(t.Elem(), inner), nil })
		return jsonList(elements)
	case kind == reflect.Map && t.Key().Kind() == reflect.String && !readsOwnJSON(t.Key()):
		values, _ := byKey(selected, t.Elem(), func(inner *fieldpath.Set) (jsonFunc, error) { return c.value(t.Elem(), inner), nil })
		return jsonMap(t, values)
	case kind == reflect.Struct:
		if fields, err := namedFields(t); err == nil && !slices.ContainsFunc(fields, func(f namedField) bool { return f.unusual }) {
			return c.members(fields, selected)
		}
	}
	return jsonUnusual(t, selected)
}

func (c jsonCompiler) members(fields []namedField, selected *fieldpath.Set) jsonFunc {
	members := map[string]*jsonMember{}
	for _, field := range fields {
		inner, wanted := selected.Member(field.name)
		if !wanted {
			continue
		}
		decode := c.value(field.typ, inner)
		if kind := partKindOf(field.name, field.typ); kind != notAPart && inner == nil {
			decode = reusingJSON(kind, decode)
		}
		members[field.name] = &jsonMember{field.name, field.index, decode}
	}
	return jsonStruct(members)
}
