package wire

import (
	"reflect"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// This file applies field paths to Go types.

// The paths that are kept in addition to a user's.
const (
	// KeptPaths are small, and code that lacks them takes a new object for an old one, or a terminating one for a live one.
	KeptPaths = "metadata.name,metadata.namespace,metadata.uid,metadata.resourceVersion,metadata.generation,metadata.creationTimestamp," +
		"metadata.deletionTimestamp,metadata.deletionGracePeriodSeconds,metadata.ownerReferences,metadata.finalizers"

	kindPaths = ",kind,apiVersion" // an unstructured object has nothing else to say what it is
)

// selectIn checks the paths of only against t, and returns what is kept of a t.
func selectIn(t reflect.Type, only string) (*fieldpath.Set, error) {
	paths, err := fieldpath.Parse(only)
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	always := KeptPaths
	if t == unstructuredType || t.Kind() == reflect.Map || t.Kind() == reflect.Interface {
		always += kindPaths
	}
	if err := CheckPaths(t, paths); err != nil {
		return nil, err
	}
	more, _ := fieldpath.Parse(always)
	return fieldpath.NewSet(append(paths, more...))
}

// isLeaf is true of the types that a path cannot lead into.
func isLeaf(t reflect.Type) bool {
	t = deref(t)
	switch t.Kind() {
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
	c.others, err = compile(selected.Element(-1))
	if err != nil || selected == nil {
		return c, err
	}
	c.named = map[int]F{}
	for i := range selected.Indexes() {
		c.named[i], err = compile(selected.Element(i))
		if err != nil {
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
	c.others, err = forKey("")
	if err != nil || selected == nil { // no path has an empty key
		return c, err
	}
	c.named = map[string]F{}
	for key := range selected.Keys() {
		c.named[key], err = forKey(key)
		if err != nil {
			break
		}
	}
	return c, err
}
