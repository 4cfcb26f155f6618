package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/internal/wire"
)

// A protobufObject is an API object with generated code for protobuf.
type protobufObject interface {
	runtime.Object
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
}

// isBuiltInType reports whether t is declared by Kubernetes itself, for one of its own kinds.
func isBuiltInType(t reflect.Type) bool { return strings.HasPrefix(t.PkgPath(), "k8s.io/api/") }

// protobufTypes remembers the answers of fitsProtobuf.
var protobufTypes sync.Map

// fitsProtobuf reports whether protobuf keeps all of a T. The methods alone
// prove nothing, since any struct that embeds ObjectMeta inherits some of them.
func fitsProtobuf[T any]() bool {
	t := reflect.TypeFor[T]()
	if fits, known := protobufTypes.Load(t); known {
		return fits.(bool)
	}
	fits := t.Kind() == reflect.Pointer && t.Implements(reflect.TypeFor[protobufObject]()) &&
		(isBuiltInType(t.Elem()) || t.Elem() == reflect.TypeFor[metav1.PartialObjectMetadata]()) &&
		!hasInnerObject(t.Elem(), map[reflect.Type]bool{})
	protobufTypes.Store(t, fits)
	return fits
}

// hasInnerObject is true of a type such as StatefulSet, whose claim templates would lose their kind in protobuf.
func hasInnerObject(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	isRoot := len(seen) == 0
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return hasInnerObject(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if !isRoot && field.Type == reflect.TypeFor[metav1.TypeMeta]() || hasInnerObject(field.Type, seen) {
				return true
			}
		}
	default:
	}
	return false
}

// newStateEncoder returns the function that appends a state to a buffer, and notes in the record how it did.
func newStateEncoder[T any]() func(to *bytes.Buffer, r *record, state *T) error {
	useProtobuf := fitsProtobuf[T]()
	return func(to *bytes.Buffer, r *record, state *T) error {
		if useProtobuf && !reflect.ValueOf(*state).IsNil() {
			return encodeProtobuf(to, r, any(*state).(protobufObject))
		}
		r.encoding = asJSON
		return encodeJSON(to, state)
	}
}

func encodeProtobuf(to *bytes.Buffer, r *record, shared protobufObject) error {
	// Marshalling a Quantity caches its text in it, and other goroutines may be reading the state.
	object := shared.DeepCopyObject().(protobufObject)
	r.encoding = asProtobuf
	r.apiVersion, r.kind = object.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	size := object.Size()
	to.Grow(size)
	data := to.AvailableBuffer()[:size]
	_, err := object.MarshalToSizedBuffer(data)
	to.Write(data)
	return err
}

func encodeJSON(to *bytes.Buffer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false) // escaping would alter raw JSON, such as managed fields
	if err := encoder.Encode(value); err != nil {
		return err
	}
	to.Truncate(to.Len() - len("\n"))
	// The encoder accepts any depth, but no decoder does.
	if to.Len() > 2*wire.MaxDepth && !json.Valid(to.Bytes()) {
		return fmt.Errorf("it is nested deeper than the limit of %d", wire.MaxDepth)
	}
	return nil
}

// newStateDecoder returns the function that decodes a saved state. Whole objects go through the
// decoder that lists use, so that they share their equal parts and take no more memory than after a list.
func newStateDecoder[T any]() func(stored *storedState, data []byte, state *T) error {
	var decoder *wire.Decoder
	_, isObject := any(*new(T)).(runtime.Object)
	_, isMap := any(*new(T)).(map[string]any)
	if isObject || isMap {
		if plan, err := wire.NewPlan(reflect.TypeFor[T](), nil, wire.Options{}); err == nil {
			decoder = plan.NewDecoder()
		}
	}
	var raw wire.Raw // its buffers serve again
	return func(stored *storedState, data []byte, state *T) error {
		switch {
		case decoder == nil && stored.encoding == asProtobuf:
			return errors.New("the state is not an API object")
		case decoder == nil || stored.encoding == asJSON && string(data) == "null":
			return kjson.UnmarshalCaseSensitivePreserveInts(data, state)
		case stored.encoding == asProtobuf:
			raw.Format = wire.Protobuf
		default:
			raw.Format = wire.JSON
		}
		raw.Body, raw.Name, raw.UID = data, stored.name, stored.uid
		raw.APIVersion = append(raw.APIVersion[:0], stored.apiVersion...)
		raw.Kind = append(raw.Kind[:0], stored.kind...)
		return decoder.Decode(raw, reflect.ValueOf(state).Elem())
	}
}
