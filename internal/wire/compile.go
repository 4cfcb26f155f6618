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
	shapes
	nodes    map[nodeKey]*node // also those that are being compiled, since a type may contain itself
	jsonOnly bool              // some wanted field has no protobuf form
}

type nodeKey struct {
	want, api reflect.Type
	selected  *fieldpath.Set
}

var typeMetaType = reflect.TypeFor[metav1.TypeMeta]()

// compileProtobuf returns nil if want fits api, but can only be read from JSON.
func compileProtobuf(want, api reflect.Type, selected *fieldpath.Set, known shapes) (*node, error) {
	if api.Kind() != reflect.Struct {
		return nil, fmt.Errorf("the API type %s is not a struct", api)
	}
	c := &compiler{shapes: known, nodes: map[nodeKey]*node{}}
	n := &node{shape: c.of(want)}
	err := c.message(n, api, selected, api.Name())
	meta, hasMeta := api.FieldByName("ObjectMeta")
	if err != nil || c.jsonOnly || hasMeta && protoNumber(meta) != metadataNumber || !implements[protoUnmarshaler](api) {
		return nil, err
	}
	return n, nil
}

func (c *compiler) message(n *node, api reflect.Type, selected *fieldpath.Set, path string) error {
	n.op = opStruct
	defer n.findUnbound()
	if n.typ == api {
		return c.bindAll(n, api, selected, path)
	}

	wanted, err := namedFields(n.typ)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	wanted, err = c.bindWanted(n, wanted, []reflect.Type{api}, selected, path)
	if err != nil {
		return err
	}
	if len(wanted) > 0 {
		return noSuchField(wanted[0].name, api, path)
	}
	return nil
}

func (c *compiler) bindAll(m *node, api reflect.Type, selected *fieldpath.Set, path string) error {
	for field := range api.Fields() {
		name, inline := jsonName(field)
		if field.Type == typeMetaType || protoNumber(field) == 0 && name == "" && !inline {
			continue
		}
		if err := c.bind(m, namedField{name: name, offset: field.Offset, typ: field.Type}, field, selected, path); err != nil {
			return err
		}
	}
	return nil
}

// bindWanted binds those of the wanted fields that an API type has, and returns the others.
// The API type is the last of apis. Those before it embed it.
func (c *compiler) bindWanted(m *node, wanted []namedField, apis []reflect.Type, selected *fieldpath.Set, path string) ([]namedField, error) {
	for member := range apis[len(apis)-1].Fields() {
		name, inline := jsonName(member)
		if inline && !slices.Contains(apis, deref(member.Type)) {
			// Inline in JSON is still nested in protobuf: a message that fills the same struct.
			inner, before := &node{op: opStruct, shape: m.shape}, len(wanted)
			var err error
			wanted, err = c.bindWanted(inner, wanted, append(slices.Clip(apis), deref(member.Type)), selected, path)
			if err != nil {
				return nil, err
			}
			if len(wanted) < before && member.Type != typeMetaType { // which is in the envelope, not the body
				c.add(m, protoNumber(member), field{node: inner, flat: true})
			}
			continue
		}
		i := slices.IndexFunc(wanted, func(f namedField) bool { return f.name == name })
		if i < 0 {
			continue
		}
		if wanted[i].typ.Kind() == reflect.Bool && isTrueIfAbsent(apis[len(apis)-1], member) {
			return nil, fmt.Errorf("%s.%s means true where it is absent, so declare it as *bool", path, name)
		}
		if err := c.bind(m, wanted[i], member, selected, path); err != nil {
			return nil, err
		}
		wanted = slices.Delete(wanted, i, i+1)
	}
	return wanted, nil
}

// isTrueIfAbsent is true of the built-in fields that a plain bool would read wrongly. The server fills in the other such fields.
func isTrueIfAbsent(owner reflect.Type, member reflect.StructField) bool {
	return strings.HasPrefix(owner.PkgPath(), "k8s.io/api/") && slices.Contains([]string{
		"EndpointConditions.Ready", "EndpointConditions.Serving",
		"PodSpec.AutomountServiceAccountToken", "ServiceAccount.AutomountServiceAccountToken",
		"PodSpec.HostUsers", "SecurityContext.AllowPrivilegeEscalation",
	}, owner.Name()+"."+member.Name)
}

func (c *compiler) bind(m *node, want namedField, member reflect.StructField, selected *fieldpath.Set, path string) error {
	if want.name != "" { // else it is inline
		var wanted bool
		selected, wanted = selected.Member(want.name)
		if !wanted {
			return nil
		}
		path += "." + want.name
	}
	n, err := c.value(want.typ, member.Type, selected, path)
	if err == nil {
		c.add(m, protoNumber(member), field{node: n, place: pieceOf(want.typ, want.offset), name: want.name})
	}
	return err
}

func (c *compiler) add(m *node, number int, f field) {
	if number == 0 || len(m.fields) == mostFields {
		c.jsonOnly = true
		return
	}
	m.byNumber = append(m.byNumber, make([]numbered, max(0, number+1-len(m.byNumber)))...)
	m.byNumber[number] = numberedField(f, len(m.fields))
	m.addField(f)
}

func (c *compiler) value(want, api reflect.Type, selected *fieldpath.Set, path string) (*node, error) {
	key := nodeKey{want, api, selected}
	if n := c.nodes[key]; n != nil {
		return n, nil
	}
	n := &node{shape: c.of(want)}
	c.nodes[key] = n
	return n, c.build(n, api, selected, path)
}

func (c *compiler) build(n *node, api reflect.Type, selected *fieldpath.Set, path string) (err error) {
	switch want := n.typ; {
	case passesBy(selected, want):
		n.op = opSkip
	case want.Kind() == reflect.Pointer && api.Kind() != reflect.Pointer:
		// Protobuf sends such a field even when it is empty, so the pointer would be nil only in JSON.
		return fmt.Errorf("%s is not optional in the API, so declare it as %s, with no pointer", path, want.Elem())
	case want.Kind() == reflect.Pointer:
		n.op = opPointer
		n.elem, err = c.value(want.Elem(), api.Elem(), selected, path)
	case api.Kind() == reflect.Pointer:
		return c.build(n, api.Elem(), selected, path)
	case want != api && fitsOnlyJSON(want, api):
		c.jsonOnly = true
	case want == api && api == quantityType:
		n.op = opQuantity
	case want == api && api == timeType:
		n.op = opTime
	case want == api && api == reflect.TypeFor[metav1.MicroTime]():
		n.op = opMicroTime
	case want == api && (api == intOrStringType || api == fieldsType && fieldSetHoldsBytes): // only their JSON is special
		return c.message(n, api, nil, path)
	case want == api && decodesItself(api):
		n.op, c.jsonOnly = opItself, c.jsonOnly || !implements[protoUnmarshaler](api)
	case want == reflect.TypeFor[time.Time]() && api == timeType:
		n.op = opUTC
	case want != api && api.Kind() == reflect.String && implements[encoding.TextUnmarshaler](want):
		n.op = opText
	case want != api && (readsOwnJSON(want) || readsOwnJSON(api)):
		return wrongType(want, api, path)
	default:
		return c.buildPlain(n, api, selected, path)
	}
	return err
}

var scalarOps = map[reflect.Kind]op{reflect.String: opString, reflect.Bool: opBool, reflect.Uint32: opUint, reflect.Uint64: opUint, reflect.Float64: opFloat}

func (c *compiler) buildPlain(n *node, api reflect.Type, selected *fieldpath.Set, path string) (err error) {
	want := n.typ
	elem := func(inner *fieldpath.Set) (*node, error) { return c.value(want.Elem(), api.Elem(), inner, path+"[]") }
	switch kind := api.Kind(); {
	case isSigned(api) && isSigned(want) && want.Bits() >= api.Bits():
		n.op, n.bits = opInt, api.Bits()
	case kind == reflect.Map && want.Kind() == reflect.Struct:
		return c.keysAsFields(want, api, path)
	case kind != want.Kind() || isBytes(api) != isBytes(want):
		return wrongType(want, api, path)
	case isBytes(api):
		n.op = opBytes
	case kind == reflect.Struct:
		return c.message(n, api, selected, path)
	case kind == reflect.Slice:
		if implements[protoUnmarshaler](api) { // a message that wraps the list, like ExtraValue
			wrapper := n
			wrapper.op, n = opStruct, &node{shape: n.shape}
			c.add(wrapper, 1, field{node: n, place: pieceOf(want, 0)})
		}
		// Protobuf has no list of plain lists, or of maps.
		inner := deref(api.Elem())
		c.jsonOnly = c.jsonOnly || inner.Kind() == reflect.Map || inner.Kind() == reflect.Slice && !isBytes(inner) && !implements[protoUnmarshaler](inner)
		n.op = opList
		n.items, err = byIndex(selected, elem)
	case kind == reflect.Map && api.Key().Kind() == reflect.String && want.Key().Kind() == reflect.String:
		n.values, err = byKey(selected, want.Elem(), elem)
		n.op = mapOp(n, selected)
	case scalarOps[kind] != opSkip:
		n.op, n.bits = scalarOps[kind], 64
	case want != api:
		return wrongType(want, api, path)
	default:
		c.jsonOnly = true
	}
	return err
}

// mapOp chooses how to decode a map whose values have been compiled.
func mapOp(n *node, selected *fieldpath.Set) op {
	if selected != nil {
		return opMap
	}
	switch n.values.others.op {
	case opString:
		return opStringMap
	case opBytes:
		return opBytesMap
	case opQuantity:
		return opQuantityMap
	default:
		return opMap
	}
}

// fitsOnlyJSON reports whether want is right for the JSON of api, though not for its protobuf.
func fitsOnlyJSON(want, api reflect.Type) bool {
	switch {
	case want == anyType, want == reflect.TypeFor[json.RawMessage]():
		return true
	case want == untypedType:
		return api.Kind() == reflect.Map || api.Kind() == reflect.Struct && !readsOwnJSON(api)
	default:
		return want == reflect.TypeFor[string]() && (api == quantityType || api == timeType)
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
