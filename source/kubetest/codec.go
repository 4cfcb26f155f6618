package kubetest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	partialKind = "PartialObjectMetadata"
	// protobufMagic opens every protobuf envelope.
	protobufMagic = "k8s\x00"
	// envelopeTail is the envelope's empty content encoding and content type.
	envelopeTail = "\x1a\x00\x22\x00"
)

// codec encodes one kind in the form that a request asked for.
type codec struct {
	kind     *kind
	protobuf bool
	partial  bool // metadata only
}

func (c codec) contentType() string {
	if c.protobuf {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

func (c codec) watchContentType() string {
	if c.protobuf {
		return runtime.ContentTypeProtobuf + ";stream=watch"
	}
	return runtime.ContentTypeJSON
}

func (c codec) gvk() schema.GroupVersionKind {
	if c.partial {
		return metav1.SchemeGroupVersion.WithKind(partialKind)
	}
	return c.kind.gvk
}

func (c codec) empty() editable {
	switch {
	case c.partial:
		return &metav1.PartialObjectMetadata{}
	case c.kind.builtIn:
		return c.kind.newBuiltIn()
	}
	return &unstructured.Unstructured{}
}

func (c codec) marshal(obj runtime.Object) ([]byte, error) {
	if m, ok := obj.(interface{ Marshal() ([]byte, error) }); ok && c.protobuf {
		return m.Marshal()
	}
	return json.Marshal(obj)
}

// body encodes o at a version, with no envelope. The JSON of a built-in kind
// names its type only if withType is set.
func (c codec) body(o *object, version uint64, withType bool) ([]byte, error) {
	data := o.data
	if c.partial || c.protobuf != c.kind.builtIn || version != o.version {
		obj, err := c.decode(data)
		if err != nil {
			return nil, err
		}
		if version != o.version {
			obj.SetResourceVersion(formatVersion(version))
		}
		if withType || c.partial {
			obj.GetObjectKind().SetGroupVersionKind(c.gvk())
		}
		data, err = c.marshal(obj)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case o.corrupt == nil || c.partial:
		return data, nil
	case c.protobuf:
		return corruptProtobuf(data, o.corrupt.numbers), nil
	}
	return o.corrupt.corruptJSON(data)
}

func (c codec) decode(stored []byte) (editable, error) {
	obj := c.empty()
	if typed, ok := obj.(builtIn); ok && c.kind.builtIn {
		return obj, typed.Unmarshal(stored)
	}
	return obj, utiljson.Unmarshal(stored, obj)
}

// object encodes o to stand alone.
func (c codec) object(o *object, version uint64) ([]byte, error) {
	body, err := c.body(o, version, true)
	return c.wrap(c.gvk(), body), err
}

func (c codec) status(status *metav1.Status) ([]byte, error) {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	body, err := c.marshal(status)
	return c.wrap(status.GroupVersionKind(), body), err
}

func (c codec) wrap(gvk schema.GroupVersionKind, body []byte) []byte {
	if !c.protobuf {
		return body
	}
	return append(append(envelopeHead(gvk, len(body)), body...), envelopeTail...)
}

// envelopeHead is a runtime.Unknown up to the first of its size raw bytes.
func envelopeHead(gvk schema.GroupVersionKind, size int) []byte {
	typeMeta := appendField(appendField(nil, 1, []byte(gvk.GroupVersion().String())), 2, []byte(gvk.Kind))
	return appendFieldHead(appendField([]byte(protobufMagic), 1, typeMeta), 2, size)
}

func appendFieldHead(to []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(to, number, protowire.BytesType), uint64(size))
}

func appendField(to []byte, number protowire.Number, value []byte) []byte {
	return append(appendFieldHead(to, number, len(value)), value...)
}

// item encodes the i-th item of a list, and what leads up to it.
func (c codec) item(o *object, i int) (prefix, body []byte, err error) {
	body, err = c.body(o, o.version, false)
	if c.protobuf {
		prefix = appendFieldHead(nil, 2, len(body))
	} else if i > 0 {
		prefix = []byte{','}
	}
	return prefix, body, err
}

// listEnds encodes what surrounds the items of a list, which take size bytes.
func (c codec) listEnds(meta metav1.ListMeta, size int) (head, tail []byte, err error) {
	gvk := c.gvk()
	gvk.Kind += "List"
	if c.protobuf {
		data, err := meta.Marshal()
		data = appendField(nil, 1, data)
		return append(envelopeHead(gvk, len(data)+size), data...), []byte(envelopeTail), err
	}
	data, err := json.Marshal(meta)
	if c.kind.builtIn || c.partial {
		return fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,"metadata":%s,"items":[`, gvk.Kind, gvk.GroupVersion(), data), []byte("]}\n"), err
	}
	// A custom resource's keys are sorted, so the version comes after the items.
	return fmt.Appendf(nil, `{"apiVersion":%q,"items":[`, gvk.GroupVersion()),
		fmt.Appendf(nil, `],"kind":%q,"metadata":%s}`+"\n", gvk.Kind, data), err
}

// event frames an encoded object for a watch.
func (c codec) event(typ watch.EventType, object []byte) []byte {
	if !c.protobuf {
		return fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", typ, object)
	}
	raw := appendFieldHead(nil, 1, len(object))
	frame := appendField(make([]byte, 4, len(object)+32), 1, []byte(typ))
	frame = append(append(appendFieldHead(frame, 2, len(raw)+len(object)), raw...), object...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func (c codec) change(e event) ([]byte, error) {
	data, err := c.object(e.object, e.version)
	return c.event(e.typ, data), err
}

func (c codec) bookmark(version uint64, closesList bool) ([]byte, error) {
	obj := c.empty()
	obj.GetObjectKind().SetGroupVersionKind(c.gvk())
	obj.SetResourceVersion(formatVersion(version))
	if closesList {
		obj.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	}
	body, err := c.marshal(obj)
	return c.event(watch.Bookmark, c.wrap(c.gvk(), body)), err
}
