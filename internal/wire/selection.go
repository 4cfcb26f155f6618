package wire

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// This file applies field paths to Go types.

// The paths that are kept in addition to a user's.
const (
	identityPaths = "metadata.name,metadata.namespace,metadata.uid,metadata.resourceVersion"
	kindPaths     = ",kind,apiVersion" // an unstructured object has nothing else to say what it is
)

// selectIn checks the paths of only against t, and returns what is kept of a t.
func selectIn(t reflect.Type, only string) (*fieldpath.Set, error) {
	paths, err := fieldpath.Parse(only)
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	always := identityPaths
	if t == unstructuredType || t.Kind() == reflect.Map || t.Kind() == reflect.Interface {
		always += kindPaths
	}
	if err := CheckPaths(t, paths); err != nil {
		return nil, err
	}
	more, _ := fieldpath.Parse(always)
	return fieldpath.NewSet(append(paths, more...))
}

// CheckPaths returns an error if objects of type t lack one of the paths.
func CheckPaths(t reflect.Type, paths []fieldpath.Path) error {
	if t = deref(t); t == unstructuredType {
		return nil
	}
	for _, path := range paths {
		if err := checkInside(t, path.Steps, cmp.Or(t.Name(), "object")); err != nil {
			return fmt.Errorf("the field path %.200q is wrong: %w", path.Text, err)
		}
	}
	return nil
}

func checkSteps(t reflect.Type, steps fieldpath.Steps, at string) error {
	switch t = deref(t); {
	case len(steps) == 0:
		return nil
	case isLeaf(t):
		return fmt.Errorf("%s is of type %s, which can only be kept whole", at, t)
	default:
		return checkInside(t, steps, at)
	}
}

func checkInside(t reflect.Type, steps fieldpath.Steps, at string) error {
	switch kind := t.Kind(); {
	case kind == reflect.Interface, t == untypedType:
		return nil
	case kind == reflect.Slice, kind == reflect.Array:
		if steps[0].Key == "" {
			steps = steps[1:]
		}
		return checkSteps(t.Elem(), steps, at)
	case steps[0].Key == "":
		return fmt.Errorf("%s is not a list", at)
	case kind == reflect.Map:
		return checkInMap(t, steps, at)
	case kind != reflect.Struct:
		return fmt.Errorf("%s has no fields", at)
	}
	for key, rest := range steps.Keys() {
		if field, ok := findField(t, func(name string) bool { return name == key }); ok {
			return checkSteps(field.Type, rest, at+"."+key)
		}
	}
	if field, ok := findField(t, func(name string) bool { return strings.EqualFold(name, steps[0].Key) }); ok {
		name, _ := jsonName(field)
		return fmt.Errorf("%s has no field %q; did you mean %q?", at, steps[0].Key, name)
	}
	return fmt.Errorf("%s has no field %q", at, steps[0].Key)
}

func checkInMap(t reflect.Type, steps fieldpath.Steps, at string) (first error) {
	if t.Key().Kind() != reflect.String {
		return fmt.Errorf("%s is of type %s, which can only be kept whole", at, t)
	}
	for key, rest := range steps.Keys() {
		if first != nil && len(rest) == 0 && deref(t.Elem()).Kind() == reflect.Struct && !isLeaf(t.Elem()) {
			break // more likely a misspelt field than a key with dots, which can be quoted
		}
		err := checkSteps(t.Elem(), rest, at+"."+key)
		if err == nil {
			return nil
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// findField looks for a field by its JSON name, also in embedded structs.
func findField(t reflect.Type, match func(name string) bool) (found reflect.StructField, ok bool) {
	for field := range t.Fields() {
		switch name, inline := jsonName(field); {
		case name != "" && match(name):
			return field, true
		case inline && !ok:
			found, ok = findField(deref(field.Type), match)
		}
	}
	return found, ok
}

// isLeaf is true of the types that a path cannot lead into.
func isLeaf(t reflect.Type) bool {
	switch t = deref(t); t.Kind() {
	case reflect.Struct, reflect.Map, reflect.Slice, reflect.Array, reflect.Interface:
		return readsOwnJSON(t) || isBytes(t)
	default:
		return true
	}
}

// passesBy reports whether the paths all lead past a value of type t, and so select none of it.
func passesBy(selected *fieldpath.Set, t reflect.Type) bool {
	return !selected.SelectsLeaf() && isLeaf(t)
}

// A choice has the function that decodes each element of a list or a map.
type choice[K comparable, F any] struct {
	named  map[K]F
	others F
}

func (c *choice[K, F]) of(key K) F {
	if len(c.named) > 0 {
		if f, ok := c.named[key]; ok {
			return f
		}
	}
	return c.others
}

func byIndex[F any](selected *fieldpath.Set, compile func(*fieldpath.Set) (F, error)) (c choice[int, F], err error) {
	if c.others, err = compile(selected.Element(-1)); err != nil || selected == nil {
		return c, err
	}
	c.named = map[int]F{}
	for i := range selected.Indexes() {
		if c.named[i], err = compile(selected.Element(i)); err != nil {
			break
		}
	}
	return c, err
}

// byKey leaves the function nil for the keys that are left out.
func byKey[F any](selected *fieldpath.Set, elem reflect.Type, compile func(*fieldpath.Set) (F, error)) (c choice[string, F], err error) {
	forKey := func(key string) (f F, err error) {
		if inner, wanted := selected.Member(key); wanted && !passesBy(inner, elem) {
			return compile(inner)
		}
		return f, nil
	}
	if c.others, err = forKey(""); err != nil || selected == nil { // no path has an empty key
		return c, err
	}
	c.named = map[string]F{}
	for key := range selected.Keys() {
		if c.named[key], err = forKey(key); err != nil {
			break
		}
	}
	return c, err
}
