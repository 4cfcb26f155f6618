package wire

import (
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// NewTrimmer returns a function that clears, in an object of type t, all that a [Plan]
// with the paths of only would not have decoded.
func NewTrimmer(t reflect.Type, only string) (func(object any), error) {
	selected, err := selectIn(deref(t), only)
	return func(object any) {
		if u, ok := object.(*unstructured.Unstructured); ok {
			object = &u.Object
		}
		trimInside(reflect.ValueOf(object), selected)
	}, err
}

func trim(v reflect.Value, selected *fieldpath.Set) {
	if passesBy(selected, v.Type()) {
		v.SetZero()
	} else {
		trimInside(v, selected)
	}
}

func trimInside(v reflect.Value, selected *fieldpath.Set) {
	switch kind := v.Kind(); {
	case selected == nil || !v.IsValid() || v.IsZero():
	case kind == reflect.Interface || v.Type() == untypedType:
		picked, _ := selected.Pick(v.Interface())
		v.SetZero()
		if picked != nil {
			v.Set(reflect.ValueOf(picked))
		}
	case kind == reflect.Pointer:
		trimInside(v.Elem(), selected)
	case kind == reflect.Slice || kind == reflect.Array:
		for i := range v.Len() {
			trim(v.Index(i), selected.Element(i))
		}
	case kind == reflect.Map:
		trimMap(v, selected)
	case kind == reflect.Struct:
		trimStruct(v, selected)
	}
}

func trimStruct(v reflect.Value, selected *fieldpath.Set) {
	for field, value := range v.Fields() {
		name, inline := jsonName(field)
		switch inner, wanted := selected.Member(name); {
		case inline:
			trimInside(value, selected)
		case name == "" || !value.CanSet():
		case wanted:
			trim(value, inner)
		default:
			value.SetZero()
		}
	}
}

func trimMap(v reflect.Value, selected *fieldpath.Set) {
	value := reflect.New(v.Type().Elem()).Elem()
	for _, key := range v.MapKeys() {
		inner, wanted := selected.Member(key.String())
		if !wanted || passesBy(inner, value.Type()) {
			v.SetMapIndex(key, reflect.Value{})
			continue
		}
		value.Set(v.MapIndex(key))
		trimInside(value, inner)
		v.SetMapIndex(key, value)
	}
	if v.Len() == 0 {
		v.SetZero()
	}
}
