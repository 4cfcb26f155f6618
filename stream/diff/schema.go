package diff

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// Check returns an error if f passes only a path that objects of this kind cannot have, as with spec.replcas.
// The error names the fields that there are. OpenAPI is the server's document for the kind's group and version,
// as at /openapi/v3/apis/apps/v1. What it does not describe, or leaves open, may have any field.
func (f Filter) Check(openAPI []byte, kind schema.GroupVersionKind) error {
	var document struct {
		Components struct{ Schemas definitions }
	}
	_ = json.Unmarshal(openAPI, &document) // what cannot be read describes nothing
	all := document.Components.Schemas
	for _, root := range all {
		if root == nil || !slices.Contains(root.Kinds, kind) {
			continue
		}
		for _, path := range f.only {
			if err := all.check(root, path, kind.Kind); err != nil {
				return err
			}
		}
	}
	return nil
}

// A shape is the part of an OpenAPI schema that says which fields a value has.
type shape struct {
	Ref        string `json:"$ref"`
	AllOf      []*shape
	Type       string
	Items      *shape
	Properties map[string]*shape
	Values     json.RawMessage           `json:"additionalProperties"` // a schema or a boolean
	IsOpen     bool                      `json:"x-kubernetes-preserve-unknown-fields"`
	Kinds      []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

// definitions are the named schemas of a document.
type definitions map[string]*shape

// resolve follows references, and steps into lists, whose indexes a path may leave out. It returns nil for an unknown shape.
func (d definitions) resolve(s *shape) *shape {
	const mostHops = 16 // a schema may refer to itself
	for range mostHops {
		switch {
		case s == nil:
			return nil
		case s.Ref != "":
			s = d[strings.TrimPrefix(s.Ref, "#/components/schemas/")]
		case len(s.AllOf) == 1 && s.Type == "":
			s = s.AllOf[0]
		case s.Type == "array":
			s = s.Items
		default:
			return s
		}
	}
	return nil
}

// check follows the steps from the field that is called at.
func (d definitions) check(s *shape, steps fieldpath.Steps, at string) error {
	for len(steps) > 0 && (steps[0].Key == "" || strings.HasPrefix(steps[0].Key, choiceMark)) {
		steps = steps[1:]
	}
	s = d.resolve(s)
	switch {
	case len(steps) == 0 || s == nil || s.Type == "":
		return nil
	case s.Type != "object":
		return fmt.Errorf("%s is of the type %s, which has no fields", at, s.Type)
	case s.Values != nil:
		return d.checkMap(s, steps, at)
	}
	for key, rest := range steps.Keys() {
		if member, ok := s.Properties[key]; ok {
			return d.check(member, rest, at+"."+key)
		}
	}
	if s.IsOpen || len(s.Properties) == 0 {
		return nil
	}
	return fmt.Errorf("%s has no field %q; its fields are %s", at, steps[0].Key, strings.Join(slices.Sorted(maps.Keys(s.Properties)), ", "))
}

// checkMap tries each way to read the next steps as one key, since a key may have dots.
func (d definitions) checkMap(s *shape, steps fieldpath.Steps, at string) (first error) {
	var values *shape
	_ = json.Unmarshal(s.Values, &values) // a boolean says nothing about their fields
	for key, rest := range steps.Keys() {
		err := d.check(values, rest, at+"."+key)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}
