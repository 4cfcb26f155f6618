package kube

import (
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/apigroup"
	"github.com/kubestream/kubestream/internal/fieldpath"
	"github.com/kubestream/kubestream/internal/partial"
	"github.com/kubestream/kubestream/internal/wire"
)

// IsPartial reports whether object, or the object that it is a copy of, was read with [Query.Only].
//
// Such an object has a mark at the end of its metadata.generateName. The mark is not valid,
// so the server refuses a create, update or apply of the object, through any client.
// A patch that was computed from two copies of the object does not contain the mark.
//
// The server ignores the mark in an update of a custom resource's status. So a custom
// resource always keeps its whole status, and such an update erases nothing.
func IsPartial(object metav1.Object) bool { return partial.Is(object) }

// markPartial takes an addressable API object in any of the forms that it can be decoded into.
func markPartial(v reflect.Value) {
	switch object := reflect.Indirect(v).Addr().Interface().(type) {
	case *metav1.PartialObjectMetadata: // no client can store one
	case *unstructured.Unstructured:
		markUntyped(object.Object)
	case metav1.Object:
		partial.Mark(object)
	case *map[string]any:
		markUntyped(*object)
	}
}

func markUntyped(object map[string]any) {
	if metadata, ok := object["metadata"].(map[string]any); ok {
		object["metadata"] = maps.Clone(metadata) // it may be another object's too
	}
	partial.Mark(&unstructured.Unstructured{Object: object})
}

// withStatus adds the status to the paths of a custom resource, if its Go type has one.
func withStatus(only string, t reflect.Type) string {
	status, _ := fieldpath.Parse("status") // the text is valid
	if only == "" || wire.CheckPaths(t, status) != nil {
		return only
	}
	return only + ",status"
}

// newTrimmer returns the function that does to a client's object, of type t, what [HTTP] does while it decodes.
func newTrimmer(t reflect.Type, only string) (func(Object), error) {
	trim, err := wire.NewTrimmer(t, only)
	if err != nil {
		return nil, err
	}
	trimCustom, err := wire.NewTrimmer(t, withStatus(only, t))
	return func(object Object) {
		custom := ResourceOf(object).Name == ""
		if u, untyped := object.(*unstructured.Unstructured); untyped {
			custom = apigroup.IsCustom(u.GroupVersionKind().Group)
		}
		if custom {
			trimCustom(object)
		} else {
			trim(object)
		}
		markPartial(reflect.ValueOf(object))
	}, err
}
