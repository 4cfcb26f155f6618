package wire

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// CheckPaths returns an error if objects of type t lack one of the paths.
func CheckPaths(t reflect.Type, paths []fieldpath.Path) error {
	return checkPaths(t, paths, false)
}

// checkPathsOfUntyped checks the paths for an unstructured object against its API type, if that is known.
func checkPathsOfUntyped(api reflect.Type, only string) error {
	paths, err := fieldpath.Parse(only)
	if err != nil || api == nil || deref(api) == metadataType {
		return err
	}
	return checkPaths(api, paths, true)
}

func checkPaths(t reflect.Type, paths []fieldpath.Path, untyped bool) error {
	if err := checkPointers(t, map[reflect.Type]bool{}); err != nil || deref(t) == unstructuredType {
		return err
	}
	t = deref(t)
	for _, path := range paths {
		c := pathCheck{untyped: untyped, outcomes: map[pathPlace]error{}}
		if err := c.inside(t, path.Steps, cmp.Or(t.Name(), "object")); err != nil {
			return fmt.Errorf("the field path %.200q is wrong: %w", path.Text, err)
		}
	}
	return nil
}

// A pathCheck follows one path through a type.
type pathCheck struct {
	untyped bool // the objects are unstructured, so the path may lead into raw JSON

	// A key may have dots, so there are many ways through maps of maps. Each place is tried once.
	outcomes map[pathPlace]error
}

type pathPlace struct {
	typ       reflect.Type
	stepsLeft int
}

func (c pathCheck) steps(t reflect.Type, steps fieldpath.Steps, at string) error {
	t = deref(t)
	place := pathPlace{t, len(steps)}
	switch outcome, tried := c.outcomes[place]; {
	case len(steps) == 0, c.untyped && keepsBytes[t]:
		return nil
	case tried:
		return outcome
	case isLeaf(t):
		return fmt.Errorf("%s is of type %s, which can only be kept whole", at, t)
	}
	c.outcomes[place] = fmt.Errorf("%s has no fields", at) // the outcome if it is a list of itself
	c.outcomes[place] = c.inside(t, steps, at)
	return c.outcomes[place]
}

func (c pathCheck) inside(t reflect.Type, steps fieldpath.Steps, at string) error {
	switch kind := t.Kind(); {
	case kind == reflect.Interface, t == untypedType:
		return nil
	case kind == reflect.Slice, kind == reflect.Array:
		if steps[0].Key == "" {
			steps = steps[1:]
		}
		return c.steps(t.Elem(), steps, at)
	case steps[0].Key == "":
		return fmt.Errorf("%s is not a list", at)
	case kind == reflect.Map:
		return c.inMap(t, steps, at)
	case kind != reflect.Struct:
		return fmt.Errorf("%s has no fields", at)
	}
	members := membersOf(t)
	for key, rest := range steps.Keys() {
		if field, ok := members[key]; ok {
			return c.steps(field.Type, rest, at+"."+key)
		}
	}
	return noSuchField(steps[0].Key, t, at)
}

func (c pathCheck) inMap(t reflect.Type, steps fieldpath.Steps, at string) (first error) {
	if t.Key().Kind() != reflect.String {
		return fmt.Errorf("%s is of type %s, which can only be kept whole", at, t)
	}
	for key, rest := range steps.Keys() {
		if first != nil && len(rest) == 0 && deref(t.Elem()).Kind() == reflect.Struct && !isLeaf(t.Elem()) {
			break // more likely a misspelt field than a key with dots, which can be quoted
		}
		err := c.steps(t.Elem(), rest, at+"."+key)
		if err == nil {
			return nil
		}
		if first == nil {
			first = err
		}
	}
	return first
}
