package wire

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// A compiler checks a user's type against an API type, and builds the protobuf
// decoder for it. Field numbers come from the API type's tags, all else from Go types.
type compiler struct {
	messages map[messageKey]*message
	open     map[messageKey]*decodeFunc // the values that are being compiled, since one may contain itself
	jsonOnly bool                       // some wanted field has no protobuf form
}

type messageKey struct {
	want, api reflect.Type
	selected  *fieldpath.Set
}

var (
	typeMetaType  = reflect.TypeFor[metav1.TypeMeta]()
	stringMapType = reflect.TypeFor[map[string]string]()
	plainKinds    = []reflect.Kind{reflect.String, reflect.Bool, reflect.Int32, reflect.Int64}
)

// compileProtobuf returns nil if want fits api, but can only be read from JSON.
func compileProtobuf(want, api reflect.Type, selected *fieldpath.Set) (*message, error) {
	if api.Kind() != reflect.Struct {
		return nil, fmt.Errorf("the API type %s is not a struct", api)
	}
	c := &compiler{messages: map[messageKey]*message{}, open: map[messageKey]*decodeFunc{}}
	m, err := c.message(want, api, selected, api.Name())
	meta, hasMeta := api.FieldByName("ObjectMeta")
	if err != nil || c.jsonOnly || hasMeta && protoNumber(meta) != metadataNumber || !implements[protoUnmarshaler](api) {
		return nil, err
	}
	return m, nil
}

func (c *compiler) message(want, api reflect.Type, selected *fieldpath.Set, path string) (*message, error) {
	key := messageKey{want, api, selected}
	if m, ok := c.messages[key]; ok {
		return m, nil
	}
	m := &message{}
	c.messages[key] = m
	if want == api {
		return m, c.bindAll(m, api, selected, path)
	}

	wanted, err := namedFields(want)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if wanted, err = c.bindWanted(m, wanted, []reflect.Type{api}, selected, path); err != nil {
		return nil, err
	}
	if len(wanted) > 0 {
		return nil, noSuchField(wanted[0].name, api, path)
	}
	return m, nil
}

func (c *compiler) bindAll(m *message, api reflect.Type, selected *fieldpath.Set, path string) error {
	for field := range api.Fields() {
		name, inline := jsonName(field)
		if field.Type == typeMetaType || protoNumber(field) == 0 && name == "" && !inline {
			continue
		}
		if err := c.bind(m, namedField{name: name, index: field.Index, offset: field.Offset, typ: field.Type}, field, selected, path); err != nil {
			return err
		}
	}
	return nil
}

// bindWanted binds those of the wanted fields that an API type has, and returns the others.
// The API type is the last of apis. Those before it embed it.
func (c *compiler) bindWanted(m *message, wanted []namedField, apis []reflect.Type, selected *fieldpath.Set, path string) ([]namedField, error) {
	for field := range apis[len(apis)-1].Fields() {
		name, inline := jsonName(field)
		if inline && !slices.Contains(apis, deref(field.Type)) {
			// Inline in JSON is still nested in protobuf: a message that fills the same struct.
			inner, before := &message{}, len(wanted)
			var err error
			if wanted, err = c.bindWanted(inner, wanted, append(slices.Clip(apis), deref(field.Type)), selected, path); err != nil {
				return nil, err
			}
			if len(wanted) < before && field.Type != typeMetaType { // which is in the envelope, not the body
				c.set(m, protoNumber(field), fieldPlan{decode: inner.decode})
			}
			continue
		}
		i := slices.IndexFunc(wanted, func(f namedField) bool { return f.name == name })
		if i < 0 {
			continue
		}
		if err := c.bind(m, wanted[i], field, selected, path); err != nil {
			return nil, err
		}
		wanted = slices.Delete(wanted, i, i+1)
	}
	return wanted, nil
}

func (c *compiler) bind(m *message, want namedField, field reflect.StructField, selected *fieldpath.Set, path string) error {
	if want.name != "" { // else it is inline
		var wanted bool
		if selected, wanted = selected.Member(want.name); !wanted {
			return nil
		}
		path += "." + want.name
	}
	decode, err := c.value(want.typ, field.Type, selected, path)
	kind := partKindOf(want.name, want.typ)
	if want.typ == field.Type && kind != fieldsPart && worthSharing(field.Type) {
		decode = shared(decode)
	}
	if kind != notAPart && selected == nil && deref(want.typ).Kind() == reflect.Struct { // a list comes in many fields
		decode = reusingProtobuf(kind, decode)
	}
	plan := fieldPlan{name: want.name, index: want.index, decode: decode, offset: want.offset}
	if plain := want.typ.Kind(); slices.Contains(plainKinds, plain) && plain == deref(field.Type).Kind() && selected == nil && !readsOwnJSON(want.typ) {
		plan.plain = plain
	}
	c.set(m, protoNumber(field), plan)
	return err
}

func (c *compiler) set(m *message, number int, plan fieldPlan) {
	if number == 0 {
		c.jsonOnly = true
		return
	}
	m.set(number, plan)
}

func (c *compiler) value(want, api reflect.Type, selected *fieldpath.Set, path string) (decodeFunc, error) {
	switch {
	case passesBy(selected, want):
		return skipProtobuf, nil
	case want.Kind() == reflect.Pointer && api.Kind() != reflect.Pointer:
		// Protobuf sends such a field even when it is empty, so the pointer would be nil only in JSON.
		return nil, fmt.Errorf("%s is not optional in the API, so declare it as %s, with no pointer", path, want.Elem())
	case want.Kind() == reflect.Pointer:
		elem, err := c.value(want.Elem(), api.Elem(), selected, path)
		return pointerTo(elem), err
	case api.Kind() == reflect.Pointer:
		return c.value(want, api.Elem(), selected, path)
	case want != api && fitsOnlyJSON(want, api):
		c.jsonOnly = true
		return nil, nil
	case want == api && api == quantityType:
		return decodeQuantity, nil
	case want == api && api == reflect.TypeFor[metav1.Time]():
		return decodeAPITime, nil
	case want == api && decodesItself(api):
		c.jsonOnly = c.jsonOnly || !implements[protoUnmarshaler](api)
		return decodeItself, nil
	case want == reflect.TypeFor[time.Time]() && api == reflect.TypeFor[metav1.Time]():
		return decodeTime, nil
	case want != api && api.Kind() == reflect.String && implements[encoding.TextUnmarshaler](want):
		return decodeText, nil
	case want != api && (readsOwnJSON(want) || readsOwnJSON(api)):
		return nil, wrongType(want, api, path)
	}
	key := messageKey{want, api, selected}
	if decode, ok := c.open[key]; ok {
		return func(d *Decoder, s *scanner, dst reflect.Value) error { return (*decode)(d, s, dst) }, nil
	}
	var err error
	decode := new(decodeFunc)
	c.open[key] = decode
	*decode, err = c.plainValue(want, api, selected, path)
	delete(c.open, key)
	return *decode, err
}

func (c *compiler) plainValue(want, api reflect.Type, selected *fieldpath.Set, path string) (decodeFunc, error) {
	elem := func(inner *fieldpath.Set) (decodeFunc, error) {
		return c.value(want.Elem(), api.Elem(), inner, path+"[]")
	}
	switch kind := api.Kind(); {
	case isSigned(api) && isSigned(want) && want.Bits() >= api.Bits():
		return decodeInt(api.Bits()), nil
	case kind == reflect.Map && want.Kind() == reflect.Struct:
		return nil, c.keysAsFields(want, api, path)
	case kind != want.Kind() || isBytes(api) != isBytes(want):
		return nil, wrongType(want, api, path)
	case isBytes(api):
		return decodeBytes, nil
	case kind == reflect.Struct:
		m, err := c.message(want, api, selected, path)
		if err != nil {
			return nil, err
		}
		return m.decode, nil
	case kind == reflect.Slice:
		elements, err := byIndex(selected, elem)
		list := listOf(elements, packedAs(api.Elem()))
		if implements[protoUnmarshaler](api) { // a message that wraps the list, like ExtraValue
			return new(message).set(1, fieldPlan{decode: list}).decode, err
		}
		// Protobuf has no list of plain lists.
		inner := deref(api.Elem())
		c.jsonOnly = c.jsonOnly || inner.Kind() == reflect.Slice && !isBytes(inner) && !implements[protoUnmarshaler](inner)
		if want == api && !strings.Contains(path, ".metadata.") { // each object has metadata of its own
			list = sharedList(list)
		}
		return list, err
	case want == api && api == stringMapType && selected == nil:
		return decodeStringMap, nil
	case want == api && isResourceList(api) && api.Key().Kind() == reflect.String && selected == nil:
		return decodeResourceList, nil
	case kind == reflect.Map && api.Key().Kind() == reflect.String && want.Key().Kind() == reflect.String:
		values, err := byKey(selected, want.Elem(), elem)
		return mapOf(want, values), err
	}
	decode, ok := scalars[api.Kind()]
	if !ok && want != api {
		return nil, wrongType(want, api, path)
	}
	c.jsonOnly = c.jsonOnly || !ok
	return decode, nil
}

// fitsOnlyJSON reports whether want is right for the JSON of api, though not for its protobuf.
func fitsOnlyJSON(want, api reflect.Type) bool {
	switch {
	case want == anyType, want == reflect.TypeFor[json.RawMessage]():
		return true
	case want == untypedType:
		return api.Kind() == reflect.Map || api.Kind() == reflect.Struct && !readsOwnJSON(api)
	default:
		return want == reflect.TypeFor[string]() && (api == quantityType || api == reflect.TypeFor[metav1.Time]())
	}
}

// keysAsFields checks a struct that stands for some keys of a map, such as the data of a ConfigMap.
func (c *compiler) keysAsFields(want, api reflect.Type, path string) error {
	c.jsonOnly = true
	fields, err := namedFields(want)
	for _, field := range fields {
		if err == nil && !field.unusual { // the option "string" reads a number from a string
			_, err = c.value(deref(field.typ), api.Elem(), nil, path+"."+field.name)
		}
	}
	return err
}

func isSigned(t reflect.Type) bool { return t.Kind() >= reflect.Int && t.Kind() <= reflect.Int64 }

func wrongType(want, api reflect.Type, path string) error {
	return fmt.Errorf("%s is of type %s, which cannot be read as %s", path, api, want)
}
