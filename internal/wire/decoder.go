package wire

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"unsafe"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// A Scratch is a value that is used up before the next one is decoded, so the room in
// its slices can serve again. Recycle empties it, and zeroes that room.
type Scratch interface{ Recycle(Token) }

// Emptied returns a list for a [Scratch] to use again.
func Emptied[E any](list []E) []E {
	clear(list[:cap(list)])
	return list[:0]
}

// Token keeps a user's type from being a [Scratch] by accident.
type Token struct{}

// A Decoder decodes the objects of one response. It is for one goroutine at a time.
type Decoder struct {
	plan     *Plan
	strings  interner
	members  map[reflect.Type]map[string]member // of the structs that other code decodes
	previous unsafe.Pointer                     // a copy of the last object, if that was a struct and not a pointer

	// The state of the present object.
	budget int64 // the memory that it may still take
	depth  int   // in protobuf
	json   cursor

	// Room to work in, which is emptied after each object.
	headers         [2]sliceHeader
	stringEntries   stack[string]
	bytesEntries    stack[[]byte]
	quantityEntries stack[resource.Quantity]
	untypedEntries  stack[any] // also has the elements of lists
}

// NewDecoder returns a decoder that follows p.
func (p *Plan) NewDecoder() *Decoder { return &Decoder{plan: p} }

// Decode fills dst, which is an addressable empty value of the plan's type. Its kind
// and API version, which lists and protobuf bodies leave out, are filled in, so that
// an object's state does not depend on how it came.
func (d *Decoder) Decode(object Raw, dst reflect.Value) error {
	switch {
	case d.plan.bases == nil:
		return d.decodeBeside(object, dst, nil)
	case dst.Kind() == reflect.Pointer && dst.Type().Elem().Kind() == reflect.Struct, dst.Type() == untypedType:
		return d.decodeReference(object, dst)
	case dst.Kind() != reflect.Struct:
		return d.decodeBeside(object, dst, nil)
	}
	// A struct is copied from place to place, so its last version cannot be found.
	err := d.decodeBeside(object, dst, d.previous)
	if err == nil {
		if d.previous == nil {
			d.previous = reflect.New(dst.Type()).UnsafePointer()
		}
		reflect.NewAt(dst.Type(), d.previous).Elem().Set(dst)
	}
	return err
}

// Forget lets go of the last object, which has been deleted.
func (d *Decoder) Forget() { d.previous = nil }

func (d *Decoder) decodeReference(object Raw, dst reflect.Value) error {
	keys := keysOf(&object)
	found, isLastVersion := d.plan.bases.find(keys)
	base := found
	if dst.Kind() == reflect.Map {
		base = unsafe.Pointer(&found)
	}
	if err := d.decodeBeside(object, dst, base); err != nil || dst.IsNil() {
		return err
	}
	// A stream keeps the object that it has, when a list brings the same version again.
	if !isLastVersion || dst.Kind() == reflect.Map || !sameVersion(dst, reflect.NewAt(dst.Type().Elem(), found)) {
		d.plan.bases.add(keys, dst.UnsafePointer())
	}
	return nil
}

func sameVersion(a, b reflect.Value) bool {
	first, ok := reflect.TypeAssert[metav1.Object](a)
	second, _ := reflect.TypeAssert[metav1.Object](b)
	return ok && first.GetResourceVersion() != "" && first.GetResourceVersion() == second.GetResourceVersion()
}

// decodeBeside takes a base that is nil, or points to a struct or a map like the one that dst is or leads to.
func (d *Decoder) decodeBeside(object Raw, dst reflect.Value, base unsafe.Pointer) error {
	top := dst
	for top.Kind() == reflect.Pointer {
		top.Set(reflect.New(top.Type().Elem()))
		top = top.Elem()
	}
	if top.Type() == unstructuredType {
		top = top.Field(0)
	}
	root := block{at: unsafe.Pointer(top.UnsafeAddr()), blank: base == nil}
	if base != nil {
		d.plan.json.copyOne(root.at, base)
	}

	err := d.fill(object, &root)
	if err != nil {
		return err
	}
	if !root.changed && top.Type() == untypedType { // the top of an object is always its own
		top.Set(reflect.ValueOf(maps.Clone(top.Interface().(map[string]any))))
	}
	d.fillIn(top, "apiVersion", d.plan.apiVersion, object.APIVersion)
	d.fillIn(top, "kind", d.plan.kind, object.Kind)
	if d.plan.finish != nil {
		d.plan.finish(dst)
	}
	return nil
}

func (d *Decoder) fill(object Raw, root *block) (err error) {
	d.budget, d.depth = maxDecoded, 0
	switch {
	case object.Format == JSON:
		d.json = cursor{data: object.Body, unescaped: d.json.unescaped}
		err = d.jsonValue(d.plan.json, root, 0)
		if d.json.err != nil && !errors.Is(err, d.json.err) {
			err = d.json.err // the first failure; err only follows from it
		}
	case d.plan.protobuf == nil:
		err = fmt.Errorf("protobuf cannot be read as %s without a built-in API type", d.plan.json.typ)
	default:
		err = d.protoStruct(d.plan.protobuf, object.Body, root, 0)
	}
	// Otherwise an idle stream would keep its last buffer and its last object.
	d.json, d.headers = cursor{unescaped: d.json.unescaped[:0]}, [2]sliceHeader{}
	d.stringEntries.release()
	d.bytesEntries.release()
	d.quantityEntries.release()
	d.untypedEntries.release()
	return err
}

// fillIn sets a member that the object does not have itself. In a struct it is the field at index.
func (d *Decoder) fillIn(dst reflect.Value, name string, index []int, text []byte) {
	switch {
	case len(text) == 0:
	case index != nil:
		if field := dst.FieldByIndex(index); field.Len() == 0 {
			field.SetString(d.strings.intern(text))
		}
	case dst.Kind() != reflect.Map || dst.IsNil() || dst.Type().Key().Kind() != reflect.String:
	case dst.Type() == untypedType:
		if object := dst.Interface().(map[string]any); object[name] == nil {
			object[name] = d.strings.internAsAny(text)
		}
	case !dst.MapIndex(reflect.ValueOf(name).Convert(dst.Type().Key())).IsValid():
		// A map whose values cannot be strings goes without.
		entry := reflect.New(dst.Type())
		if kjson.UnmarshalCaseSensitivePreserveInts(fmt.Appendf(nil, "{%q:%q}", name, text), entry.Interface()) == nil {
			for key, value := range entry.Elem().Seq2() {
				dst.SetMapIndex(key, value)
			}
		}
	}
}

// A fieldError says where in an object decoding failed. Its text is cut short, since a parser's error may quote all its input.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return fmt.Sprintf("%s: %.300s", e.path, e.err) }
func (e *fieldError) Unwrap() error { return e.err }

func inField(name string, err error) error {
	const longest = 200
	if name == "" || errors.Is(err, errTooDeep) {
		return err
	}
	inner, ok := errors.AsType[*fieldError](err)
	if !ok {
		return &fieldError{name, err}
	}
	if len(inner.path) < longest {
		inner.path = name + "." + inner.path
	}
	return inner
}
