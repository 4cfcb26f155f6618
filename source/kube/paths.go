package kube

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/fieldpath"
	"github.com/kubestream/kubestream/internal/wire"
)

// Paths name some fields of an object. The zero Paths name all of it.
type Paths struct {
	list []fieldpath.Path
	set  *fieldpath.Set
}

// ParsePaths reads a list of field paths that are separated by commas, as in [Query.Only].
//
//	status.phase                            one field
//	metadata.labels                         a field, and everything in it
//	spec.containers.image                   a field of each element of a list
//	spec.containers[*].image                the same
//	spec.containers[0].image                a field of one element; the other elements are left empty
//	metadata.labels.app.kubernetes.io/name  one key of a map, whose dots need no escape
//	data['odd, key']                        a key with any characters
//
// Names are those in the object's JSON, and are case-sensitive. A path may start with a
// dot. A backslash makes the next character a part of the name.
func ParsePaths(list string) (Paths, error) {
	paths, err := fieldpath.Parse(list)
	if err != nil {
		return Paths{}, err
	}
	set, err := fieldpath.NewSet(paths)
	if err != nil {
		return Paths{}, err
	}
	return Paths{paths, set}, nil
}

// Check returns an error if the Go type of example lacks one of the fields. A backend does
// this by itself. An unstructured example can have any field, so it accepts all paths.
func (p Paths) Check(example runtime.Object) error {
	if example == nil {
		return errors.New("field paths cannot be checked against a nil object")
	}
	return wire.CheckPaths(reflect.TypeOf(example), p.list)
}

// Covers reports whether the paths name all of one field, and whether they name any part of it.
// The field is given by its JSON names, without indexes, as in "spec", "containers", "image".
func (p Paths) Covers(names ...string) (all, some bool) {
	for _, path := range p.list {
		whole, part := path.Steps.Cover(names)
		all, some = all || whole, some || part
	}
	return all || p.list == nil, some || p.list == nil
}

// Pick returns an object with only the named fields of the given one, or nil for nil. It does
// not change its argument, and the result shares the values of those fields with it.
func (p Paths) Pick(object *unstructured.Unstructured) *unstructured.Unstructured {
	if object == nil {
		return nil
	}
	picked, _ := p.set.Pick(object.Object)
	return &unstructured.Unstructured{Object: picked.(map[string]any)}
}

// sortedPaths spells all that a query with these paths keeps, so that their order makes no difference.
func sortedPaths(list string) string {
	paths, err := fieldpath.Parse(list + "," + wire.KeptPaths)
	if err != nil || list == "" {
		return list
	}
	var texts []string
	for _, path := range paths {
		texts = append(texts, path.Text)
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), ",")
}
