// Package diff says which fields of a Kubernetes object have changed, and who wrote them.
// Give [Between] the Old and the Object of a Modified event.
package diff

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Change is one field, or one element of a list, that differs between two states of an object.
type Change struct {
	// Path is spelled as [NewFilter] takes it, as in spec.containers[name=app].image.
	// Of a path with more than 400 characters, only the two ends are kept.
	Path string

	// Old and New are the values. An absent value is nil.
	Old, New json.RawMessage

	// Reordered means that the elements of the list at Path have changed places.
	// Old and New are then the lists of their keys.
	Reordered bool

	// Hidden means that Old and New are left out, because they may be secret. That holds for all
	// of a Secret but its labels and its type, and for the copy of an object that kubectl apply keeps.
	Hidden bool

	// Writer is the field manager that wrote the new value. It is empty if metadata.managedFields
	// does not tell, as with a field that was removed or that the server itself has set.
	Writer string
}

// Changes are the difference between two states of an object, in the order of the fields' names.
type Changes []Change

// Writers returns the known writers of the changes, sorted. One write has one writer, but
// the difference after an outage can span several writes.
func (changes Changes) Writers() []string {
	var writers []string
	for _, c := range changes {
		if c.Writer != "" {
			writers = append(writers, c.Writer)
		}
	}
	slices.Sort(writers)
	return slices.Compact(writers)
}

// Between compares two states of an object, which may be typed or unstructured. If old is nil,
// it lists every field of now. It fails only if an object cannot be written as JSON.
//
// Absent, null and empty count alike. The elements of a list are matched by their merge key, so
// a container that is inserted at the front is one change. The resource version, the generation
// and the managed fields are left out, because they change along with other fields.
func Between(old, now runtime.Object) (Changes, error) { return Filter{}.Between(old, now) }

// Between is like the function [Between], but returns only the changes that pass the filter.
func (f Filter) Between(old, now runtime.Object) (Changes, error) {
	before, err := contentOf(old)
	if err != nil {
		return nil, err
	}
	after, err := contentOf(now)
	if err != nil {
		return nil, err
	}
	w := walker{secret: mayBeSecret(old, before) || mayBeSecret(now, after), listing: before == nil}
	root := &field{filter: f.withoutBookkeeping(), claims: claimsOn(before, after), claimsKnown: true}
	w.compareObjects(root, before, after)
	return w.changes, w.err
}

// An object is a JSON object, decoded.
type object = map[string]any

func contentOf(o runtime.Object) (object, error) {
	if v := reflect.ValueOf(o); o == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o)
	if err != nil {
		return nil, fmt.Errorf("diff: cannot read the fields of a %T: %w", o, err)
	}
	return content, nil
}

// mayBeSecret is true of a Secret, and of an object that has data but does not name its kind.
func mayBeSecret(o runtime.Object, content object) bool {
	switch o.(type) {
	case *corev1.Secret:
		return true
	case *corev1.ConfigMap:
		return false
	}
	kind, _ := content["kind"].(string)
	return strings.EqualFold(kind, "Secret") || kind == "" && (content["data"] != nil || content["stringData"] != nil)
}
