package kubetest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// draft is an object of any kind, in the form in which a write works on it.
type draft struct {
	metav1.ObjectMeta
	content map[string]any // all but apiVersion, kind and metadata
}

func (d *draft) equal(other *draft) bool {
	return equality.Semantic.DeepEqual(d.ObjectMeta, other.ObjectMeta) && reflect.DeepEqual(d.content, other.content)
}

func (d *draft) equalApartFromOwners(other *draft) bool {
	with := *d
	with.ManagedFields = other.ManagedFields
	return with.equal(other)
}

// takeStatus gives d the status of another draft, or its lack of one.
func (d *draft) takeStatus(from *draft) {
	delete(d.content, "status")
	if status, ok := from.content["status"]; ok {
		d.content["status"] = status
	}
}

func (d *draft) clone() *draft {
	return &draft{ObjectMeta: *d.DeepCopy(), content: maps.Clone(d.content)}
}

// text returns the string at a path in the content, or "".
func (d *draft) text(path ...string) string {
	text, _, _ := unstructured.NestedString(d.content, path...)
	return text
}

// unstructuredOf returns d as an object, which shares its content.
func (k *kind) unstructuredOf(d *draft) (*unstructured.Unstructured, error) {
	metadata, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&d.ObjectMeta)
	u := &unstructured.Unstructured{Object: map[string]any{"metadata": metadata}}
	maps.Copy(u.Object, d.content)
	u.SetGroupVersionKind(k.gvk)
	return u, err
}

// draftOf decodes a stored object.
func (k *kind) draftOf(o *object) (*draft, error) {
	if k.builtIn {
		return k.draftOfProtobuf(o.data)
	}
	return k.draftOfJSON(o.data)
}

func (k *kind) draftOfJSON(data []byte) (*draft, error) {
	var head metav1.PartialObjectMetadata
	if err := utiljson.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	if err := k.checkType(head.APIVersion, head.Kind); err != nil {
		return nil, err
	}
	if !k.builtIn {
		var content map[string]any
		err := utiljson.Unmarshal(data, &content)
		return newDraft(head.ObjectMeta, content), err
	}
	// The trip through protobuf drops what the store would not keep, such as empty lists.
	typed := k.newBuiltIn()
	if err := utiljson.Unmarshal(data, typed); err != nil {
		return nil, err
	}
	data, err := typed.Marshal()
	if err != nil {
		return nil, err
	}
	return k.draftOfProtobuf(data)
}

func (k *kind) draftOfProtobuf(data []byte) (*draft, error) {
	typed := k.newBuiltIn()
	if err := typed.Unmarshal(data); err != nil {
		return nil, err
	}
	if secret, ok := typed.(*corev1.Secret); ok {
		moveStringData(secret)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, err
	}
	var head metav1.PartialObjectMetadata
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &head)
	return newDraft(head.ObjectMeta, content), err
}

func newDraft(meta metav1.ObjectMeta, content map[string]any) *draft {
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		delete(content, name)
	}
	return &draft{ObjectMeta: meta, content: content}
}

// checkType refuses a body of another type. Only a built-in kind may leave its type out.
func (k *kind) checkType(apiVersion, kind string) error {
	want := k.gvk.GroupVersion().String()
	if k.builtIn {
		apiVersion, kind = cmp.Or(apiVersion, want), cmp.Or(kind, k.Kind)
	}
	if apiVersion != want || kind != k.Kind {
		return fmt.Errorf("the object has apiVersion %q and kind %q, but must have %q and %q", apiVersion, kind, want, k.Kind)
	}
	return nil
}

func (k *kind) jsonOf(d *draft) ([]byte, error) {
	u, err := k.unstructuredOf(d)
	if err != nil {
		return nil, err
	}
	return json.Marshal(u.Object)
}

// unwrap opens a protobuf envelope.
func unwrap(data []byte) (*runtime.Unknown, error) {
	data, ok := bytes.CutPrefix(data, []byte(protobufMagic))
	if !ok {
		return nil, errors.New("the body is not in Kubernetes' protobuf format")
	}
	var envelope runtime.Unknown
	return &envelope, envelope.Unmarshal(data)
}
