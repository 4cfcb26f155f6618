package informer

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream/source/kube"
)

// applyTransform returns the result of an informer's transform, in a form that a watch can carry.
// Pack may be nil. See [Source.Pack].
func applyTransform(transform cache.TransformFunc, pack func(runtime.Object) runtime.Object, object runtime.Object) (runtime.Object, error) {
	version, mark := versionOf(object), ""
	if before, ok := object.(metav1.Object); ok && kube.IsPartial(before) {
		mark = before.GetGenerateName()
	}
	result, err := transform(object)
	if err != nil {
		return nil, fmt.Errorf("the transform failed: %w", err)
	}
	if isNilPointer(result) {
		return nil, errNoMetadata(result)
	}
	// A transform that builds a new object must not lose the mark of a partial one.
	if after, ok := result.(metav1.Object); ok && mark != "" && !kube.IsPartial(after) {
		after.SetGenerateName(mark)
	}
	if after, ok := result.(runtime.Object); ok && pack != nil {
		result = pack(after)
	}
	return box(result, version)
}

// A boxed value is the result of a transform that a watch cannot carry as it is. Either it is no
// runtime.Object, or it has lost the resource version, which the reflector needs.
type boxed struct {
	metav1.Object
	version string
	value   any
}

func (b *boxed) GetResourceVersion() string     { return b.version }
func (*boxed) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (b *boxed) DeepCopyObject() runtime.Object { return b }

// box returns value itself if it can. The version is the server's, or empty if it does not matter.
func box(value any, version string) (runtime.Object, error) {
	metadata, err := meta.Accessor(value)
	if err != nil {
		return nil, errNoMetadata(value)
	}
	if object, ok := value.(runtime.Object); ok && (version == "" || version == metadata.GetResourceVersion()) {
		return object, nil
	}
	return &boxed{metadata, version, value}, nil
}

// boxField is where an unstructured object carries a box. No decoder puts a box into an object.
const boxField = "box"

// asUnstructured returns an object that is unstructured already, and carries any other in a box.
func asUnstructured(object runtime.Object) runtime.Object {
	if _, is := object.(*unstructured.Unstructured); is {
		return object
	}
	b, isBoxed := object.(*boxed)
	if !isBoxed {
		metadata, _ := meta.Accessor(object) // box has checked it
		b = &boxed{metadata, metadata.GetResourceVersion(), object}
	}
	carrier := &unstructured.Unstructured{Object: map[string]any{boxField: b}}
	carrier.SetNamespace(b.GetNamespace())
	carrier.SetName(b.GetName())
	carrier.SetResourceVersion(b.version)
	return carrier
}

// unbox is the transform of client-go's informer.
func unbox(value any) (any, error) {
	content := value
	if carrier, ok := value.(*unstructured.Unstructured); ok {
		content = carrier.Object[boxField]
	}
	if b, ok := content.(*boxed); ok {
		return b.value, nil
	}
	return value, nil
}

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

func errNoMetadata(value any) error {
	return fmt.Errorf("the transform returned a %T that has no metadata", value)
}
