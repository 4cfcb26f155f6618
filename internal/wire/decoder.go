package wire

import (
	"errors"
	"fmt"
	"reflect"
)

// A Scratch is a value that is used up before the next one is decoded, so the room in
// its slices can serve again. Recycle empties it, and zeroes that room.
type Scratch interface{ Recycle(Token) }

// Token keeps a user's type from being a [Scratch] by accident.
type Token struct{}

// A Decoder decodes the objects of one response. It is for one goroutine at a time.
type Decoder struct {
	plan *Plan

	strings interner
	parts   partCache
	lists   listCache
	reuser
	spare   map[reflect.Type][]reflect.Value   // keys and values for filling maps
	members map[reflect.Type]map[string]member // of the structs that other code decodes

	// The state of the present object.
	budget     int64 // the memory that it may still take
	unsharable int   // counts its values for which writesWhenRead is true
	json       cursor
	scanners   []*scanner // by depth; a local one would escape through the decodeFunc
	depth      int
}

// NewDecoder returns a decoder that follows p.
func (p *Plan) NewDecoder() *Decoder { return &Decoder{plan: p, reuser: reuser{live: p.live}} }

// Decode fills dst, which is an addressable empty value of the plan's type. Its kind
// and API version, which lists and protobuf bodies leave out, are filled in, so that
// an object's state does not depend on how it came.
func (d *Decoder) Decode(object Raw, dst reflect.Value) (err error) {
	if d.plan.whole && (dst.Kind() == reflect.Pointer || dst.Type() == untypedType) {
		d.owner = object.UID // any other dst is overwritten by the next object
	}
	root := dst
	for dst.Kind() == reflect.Pointer {
		dst.Set(reflect.New(dst.Type().Elem()))
		dst = dst.Elem()
	}
	if dst.Type() == unstructuredType {
		dst = dst.Field(0)
	}

	d.budget, d.depth = maxDecoded, 0
	if object.Format == Protobuf {
		err = d.decodeProtobuf(object.Body, dst)
	} else {
		err = d.decodeJSON(object.Body, dst)
	}
	if err == nil && d.owner != "" {
		d.shareWithSiblings(root)
		d.offerParts(dst)
	}
	d.owner, d.offers = "", [fieldsPart]offer{}
	d.lists.endObject()
	if err == nil {
		d.fillIn(dst, "apiVersion", d.plan.apiVersion, object.APIVersion)
		d.fillIn(dst, "kind", d.plan.kind, object.Kind)
	}
	return err
}

func (d *Decoder) decodeProtobuf(body []byte, dst reflect.Value) error {
	if d.plan.protobuf == nil {
		return fmt.Errorf("protobuf cannot be read as %s without a built-in API type", dst.Type())
	}
	s, _ := d.enter(body)
	err := d.plan.protobuf.fill(d, s, dst)
	for _, s := range d.scanners {
		s.data = nil // or an idle stream would keep its last buffer
	}
	return err
}

func (d *Decoder) decodeJSON(body []byte, dst reflect.Value) error {
	d.json = cursor{data: body}
	err := d.plan.json(d, dst)
	if d.json.err != nil && !errors.Is(err, d.json.err) {
		err = d.json.err // the first failure; err only follows from it
	}
	d.json = cursor{}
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
		_ = d.decodeJSON(fmt.Appendf(nil, "{%q:%q}", name, text), dst)
	}
}

// entryOf returns a struct type with the key and the value of a map.
func entryOf(t reflect.Type) reflect.Type {
	return reflect.StructOf([]reflect.StructField{{Name: "Key", Type: t.Key()}, {Name: "Value", Type: t.Elem()}})
}

// putEntry adds an entry to a map, which it makes for size entries if there is none yet.
// unsharable is the decoder's count from before the entry was decoded.
func (d *Decoder) putEntry(dst, entry reflect.Value, unsharable, size int) {
	if dst.IsNil() {
		dst.Set(reflect.MakeMapWithSize(dst.Type(), size))
	}
	if isResourceList(dst.Type()) {
		d.unsharable = unsharable
	}
	dst.SetMapIndex(entry.Field(0), entry.Field(1))
}

func (d *Decoder) borrow(t reflect.Type) reflect.Value {
	spare := d.spare[t]
	if len(spare) == 0 {
		return reflect.New(t).Elem()
	}
	d.spare[t] = spare[:len(spare)-1]
	return spare[len(spare)-1]
}

func (d *Decoder) giveBack(v reflect.Value) {
	if d.spare == nil {
		d.spare = map[reflect.Type][]reflect.Value{}
	}
	v.SetZero()
	d.spare[v.Type()] = append(d.spare[v.Type()], v)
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
	inner, ok := errors.AsType[*fieldError](err)
	if !ok {
		return &fieldError{name, err}
	}
	if len(inner.path) < longest {
		inner.path = name + "." + inner.path
	}
	return inner
}
