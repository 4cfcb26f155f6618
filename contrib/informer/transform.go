package informer

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
)

// StripManagedFields is a transform that removes metadata.managedFields. The informer of a [Source]
// or a factory recognizes it, and does not decode those fields at all. Any other transform costs
// more, since it needs an object that shares nothing.
func StripManagedFields(object any) (any, error) {
	if metadata, err := meta.Accessor(object); err == nil && metadata.GetManagedFields() != nil {
		metadata.SetManagedFields(nil)
	}
	return object, nil
}

func onlyStrips(transform cache.TransformFunc) bool {
	return reflect.ValueOf(transform).Pointer() == reflect.ValueOf(StripManagedFields).Pointer()
}

// applyTransform returns the result of an informer's transform in a form that a watch can carry.
func applyTransform(transform cache.TransformFunc, object runtime.Object) (runtime.Object, error) {
	var marked string
	if before, ok := object.(metav1.Object); ok && kube.IsPartial(before) {
		marked = before.GetGenerateName()
	}
	result, err := transform(object)
	if err != nil {
		return nil, fmt.Errorf("the transform failed: %w", err)
	}
	// A transform that builds a new object must not lose the mark of a partial one.
	if after, ok := result.(metav1.Object); ok && marked != "" && !isNilPointer(after) && !kube.IsPartial(after) {
		after.SetGenerateName(marked)
	}
	return box(result)
}

// A boxed value is the result of a transform that has metadata but is no runtime.Object.
// An informer can store such a value, but a watch cannot carry it.
type boxed struct {
	metav1.Object
	Value any
}

func (*boxed) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (b *boxed) DeepCopyObject() runtime.Object { return b }

func isBoxed(object runtime.Object) bool {
	_, is := object.(*boxed)
	return is
}

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

func box(value any) (runtime.Object, error) {
	metadata, err := meta.Accessor(value)
	if err != nil || isNilPointer(value) {
		return nil, fmt.Errorf("the transform returned a %T that has no metadata", value)
	}
	if object, ok := value.(runtime.Object); ok {
		return object, nil
	}
	return &boxed{metadata, value}, nil
}

func unbox(value any) (any, error) {
	if b, ok := value.(*boxed); ok {
		return b.Value, nil
	}
	return value, nil
}
