package informer

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// applyTransform returns the result of an informer's transform in a form that a watch can carry.
func applyTransform(transform cache.TransformFunc, object runtime.Object) (runtime.Object, error) {
	result, err := transform(object)
	if err != nil {
		return nil, fmt.Errorf("the transform failed: %w", err)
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

func box(value any) (runtime.Object, error) {
	metadata, err := meta.Accessor(value)
	if v := reflect.ValueOf(value); err != nil || (v.Kind() == reflect.Pointer && v.IsNil()) {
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
