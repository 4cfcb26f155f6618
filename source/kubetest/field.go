package kubetest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// fieldPath leads to a field in each form of an object. For a custom resource
// only names is set.
type fieldPath struct {
	names   []string           // in JSON
	index   []int              // in the Go type
	numbers []protowire.Number // in protobuf
	leaf    reflect.Type
}

func (k *kind) resolve(dotted string) (fieldPath, error) {
	path := fieldPath{names: strings.Split(dotted, ".")}
	if slices.Contains(path.names, "") {
		return path, fmt.Errorf("%q is not a field path", dotted)
	}
	if !k.builtIn {
		return path, nil
	}
	path.leaf = reflect.TypeOf(k.Type).Elem()
	for _, name := range path.names {
		steps := findField(path.leaf, name)
		if steps == nil {
			return path, fmt.Errorf("%s has no field %q", k.Kind, dotted)
		}
		for _, f := range steps {
			_, tag, _ := strings.Cut(f.Tag.Get("protobuf"), ",")
			tag, _, _ = strings.Cut(tag, ",")
			number, err := strconv.ParseInt(tag, 10, 32)
			if err != nil {
				return path, fmt.Errorf("the field %q of %s is not part of its protobuf form", dotted, k.Kind)
			}
			path.index = append(path.index, f.Index...)
			path.numbers = append(path.numbers, protowire.Number(number))
			path.leaf = f.Type
			if path.leaf.Kind() == reflect.Pointer {
				path.leaf = path.leaf.Elem()
			}
		}
	}
	return path, nil
}

// findField returns the field with a JSON name, after the inline structs that hold it.
func findField(t reflect.Type, name string) []reflect.StructField {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for f := range t.Fields() {
		tag, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if tag == name {
			return []reflect.StructField{f}
		}
		if tag == "" && f.Anonymous {
			if inner := findField(f.Type, name); inner != nil {
				return append([]reflect.StructField{f}, inner...)
			}
		}
	}
	return nil
}

// text is the value that a field selector compares.
func (p fieldPath) text(obj runtime.Object) string {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		if v, _, _ := unstructured.NestedFieldNoCopy(u.Object, p.names...); v != nil {
			return fmt.Sprint(v)
		}
		return ""
	}
	v, err := reflect.ValueOf(obj).Elem().FieldByIndexErr(p.index)
	v = reflect.Indirect(v)
	if err != nil || !v.IsValid() {
		return ""
	}
	return fmt.Sprint(v.Interface())
}

// corruptJSON gives the field a value of another type.
func (p fieldPath) corruptJSON(data []byte) ([]byte, error) {
	var obj map[string]any
	if err := utiljson.Unmarshal(data, &obj); err != nil {
		return nil, err
	}
	old, _, _ := unstructured.NestedFieldNoCopy(obj, p.names...)
	_, isBool := old.(bool)
	var wrong any = true
	if isBool || (p.leaf != nil && p.leaf.Kind() == reflect.Bool) {
		wrong = "corrupt"
	}
	if err := unstructured.SetNestedField(obj, wrong, p.names...); err != nil {
		return nil, err
	}
	return json.Marshal(obj)
}

// corruptProtobuf gives the field the wire type fixed32, which no API type uses.
func corruptProtobuf(message []byte, path []protowire.Number) []byte {
	var out, inner []byte
	for len(message) > 0 {
		number, _, size := protowire.ConsumeField(message)
		if number != path[0] {
			out = append(out, message[:size]...)
		} else if len(path) > 1 {
			inner, _ = protowire.ConsumeBytes(message[protowire.SizeTag(number):])
		}
		message = message[size:]
	}
	if len(path) == 1 {
		return protowire.AppendFixed32(protowire.AppendTag(out, path[0], protowire.Fixed32Type), 1)
	}
	return appendField(out, path[0], corruptProtobuf(inner, path[1:]))
}
