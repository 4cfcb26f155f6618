package wire

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A namedField is a struct field as JSON sees it, with embedded structs flattened.
type namedField struct {
	name   string
	index  []int
	offset uintptr
	typ    reflect.Type
	tagged bool

	// unusual is true if encoding/json has special rules for the field: it has the
	// option "string", an odd character in its name, or the same name as another.
	unusual bool
}

func namedFields(t reflect.Type) ([]namedField, error) {
	var own, promoted []namedField
	for field := range t.Fields() {
		name, inline := jsonName(field)
		switch {
		case inline && field.Type.Kind() == reflect.Pointer:
			return nil, fmt.Errorf("the embedded field %s must not be a pointer", field.Name)
		case !inline && !field.IsExported() && !slices.Contains([]string{"", "-"}, field.Tag.Get("json")):
			return nil, fmt.Errorf("the field %s has a json tag, but cannot be filled unless it is exported", field.Name)
		case inline:
			inner, err := namedFields(field.Type)
			if err != nil {
				return nil, err
			}
			for _, f := range inner {
				f.index, f.offset = append(slices.Clone(field.Index), f.index...), field.Offset+f.offset
				promoted = append(promoted, f)
			}
		case name != "":
			own = append(own, namedField{name, field.Index, field.Offset, field.Type, field.Tag.Get("json") != "", !usualTag.MatchString(field.Tag.Get("json"))})
		}
	}
	var all []namedField
	for _, f := range append(own, promoted...) {
		if i := slices.IndexFunc(all, func(other namedField) bool { return other.name == f.name }); i >= 0 {
			all[i].unusual = true
		} else {
			all = append(all, f)
		}
	}
	return all, nil
}

var usualTag = regexp.MustCompile(`^[\w$./-]*(,(omitempty|omitzero|inline))*$`)

// checkDeclared finds the fields of a user's struct that would stay empty without an error.
func checkDeclared(t reflect.Type, path string, seen map[reflect.Type]bool) error {
	t = deref(t)
	if seen[t] || readsOwnJSON(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map:
		return checkDeclared(t.Elem(), path+"[]", seen)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("%s is of type %s, which JSON cannot fill", path, t)
	case reflect.Struct:
		fields, err := namedFields(t)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		for _, field := range fields {
			if !field.tagged { // names are case-sensitive, so the Go name would not match
				return fmt.Errorf("%s.%s needs a json tag with the field's name in the API", path, field.name)
			}
			if err := checkDeclared(field.typ, path+"."+field.name, seen); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

// A member is a field of a struct, or of one that it embeds.
type member struct {
	reflect.StructField
	embeddedSize uintptr // of the structs on the way to it that are embedded by pointer
}

// membersOf returns the fields of any struct by their JSON names. Of two with one name, the shallower wins.
func membersOf(t reflect.Type) map[string]member {
	members, seen := map[string]member{}, map[reflect.Type]bool{t: true}
	for queue := []member{{StructField: reflect.StructField{Type: t}}}; len(queue) > 0; queue = queue[1:] {
		for field := range deref(queue[0].Type).Fields() {
			name, inline := jsonName(field)
			found := member{field, queue[0].embeddedSize}
			if _, taken := members[name]; name != "" && !taken {
				members[name] = found
			}
			if inner := deref(field.Type); inline && !seen[inner] {
				seen[inner] = true
				if inner != field.Type {
					found.embeddedSize += inner.Size()
				}
				queue = append(queue, found)
			}
		}
	}
	return members
}

// noSuchField is the error for a name that the struct api lacks. It says which names there are.
func noSuchField(name string, api reflect.Type, path string) error {
	known := slices.Sorted(maps.Keys(membersOf(api)))
	if i := slices.IndexFunc(known, func(other string) bool { return strings.EqualFold(other, name) }); i >= 0 {
		return fmt.Errorf("%s has no field %q; did you mean %q?", path, name, known[i])
	}
	return fmt.Errorf("%s has no field %q; its fields are %s", path, name, cmp.Or(strings.Join(known, ", "), "none"))
}

// checkMetadata finds a misspelling in the metadata of a user's struct. Every kind has the same metadata.
func checkMetadata(want reflect.Type) error {
	metadata, ok := membersOf(want)["metadata"]
	if !ok || deref(metadata.Type).Kind() != reflect.Struct || readsOwnJSON(deref(metadata.Type)) {
		return nil
	}
	api := reflect.TypeFor[metav1.ObjectMeta]()
	known := membersOf(api)
	for _, name := range slices.Sorted(maps.Keys(membersOf(deref(metadata.Type)))) {
		if _, ok := known[name]; !ok {
			return noSuchField(name, api, "object.metadata")
		}
	}
	return nil
}

// checkPointers refuses a type that holds one like "type P *P", which has no end to decode into.
func checkPointers(t reflect.Type, seen map[reflect.Type]bool) error {
	var chain []reflect.Type
	for ; t != nil && t.Kind() == reflect.Pointer; t = t.Elem() {
		if slices.Contains(chain, t) {
			return fmt.Errorf("the type %s points only to itself", t)
		}
		chain = append(chain, t)
	}
	if t == nil || seen[t] {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map:
		return checkPointers(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if err := checkPointers(field.Type, seen); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

// jsonName returns "" for a field that JSON ignores or inlines.
func jsonName(field reflect.StructField) (name string, inline bool) {
	tag := field.Tag.Get("json")
	name, _, _ = strings.Cut(tag, ",")
	switch {
	case tag == "-":
		return "", false
	case field.Anonymous && name == "" && deref(field.Type).Kind() == reflect.Struct:
		return "", true
	case !field.IsExported():
		return "", false
	case name == "":
		return field.Name, false
	default:
		return name, false
	}
}

// protoNumber returns 0 for a field that has none. The rest of the tag is often wrong, so it is not read.
func protoNumber(field reflect.StructField) int {
	const most = 1 << 12 // a message's plan is a table by number
	parts := strings.Split(field.Tag.Get("protobuf"), ",")
	if len(parts) < 2 {
		return 0
	}
	number, err := strconv.Atoi(parts[1])
	if err != nil || number < 0 || number > most {
		return 0
	}
	return number
}

func deref(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

type protoUnmarshaler interface{ Unmarshal([]byte) error }

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func readsOwnJSON(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

// decodesItself is true of leaves such as Time and Quantity. Types that read their
// own JSON but hold further messages are left to the plan, which bounds nesting.
func decodesItself(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || !readsOwnJSON(t) {
		return false
	}
	for field := range t.Fields() {
		if protoNumber(field) > 0 && deref(field.Type).Kind() == reflect.Struct {
			return false
		}
	}
	return true
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}
