package wire

import (
	"fmt"
	"reflect"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"
)

// A Plan decodes objects into one Go type. It never changes, and may be shared.
type Plan struct {
	api              reflect.Type // nil if unknown
	protobuf         *message     // nil if only JSON can be read
	shape            *shape
	apiVersion, kind []int // the fields for them, if the type has any
	wantsKind        bool
}

var (
	unstructuredType = reflect.TypeFor[unstructured.Unstructured]()
	metadataType     = reflect.TypeFor[metav1.PartialObjectMetadata]()
)

// NewPlan compiles the plan for want: a struct, a map, or a pointer to either. If
// the API type is known, want is checked against it. A whole API type is its own.
func NewPlan(want, api reflect.Type, omitManagedFields bool) (*Plan, error) {
	want = deref(want)
	whole := implements[runtime.Object](want) && want.Name() != ""
	p := &Plan{}
	switch {
	case want == unstructuredType || want.Kind() == reflect.Map:
		p.wantsKind, whole = true, true
	case want.Kind() != reflect.Struct:
		return nil, fmt.Errorf("objects cannot be read as %s: use a struct with the fields that you need", want)
	case want == metadataType:
		p.api = want
	case api != nil && deref(api) != unstructuredType:
		p.api = deref(api)
	case whole:
		p.api = want
	}

	var err error
	if p.api != nil {
		if err := p.compileProtobuf(want, omitManagedFields); err != nil {
			return nil, err
		}
	}
	if !whole {
		if p.shape, err = (shaper{}).shapeOf(want, "object"); err != nil {
			return nil, err
		}
	}
	if omitManagedFields {
		p.omitManagedFields()
	}
	if !p.wantsKind {
		p.findKind(want)
	}
	return p, nil
}

func (p *Plan) compileProtobuf(want reflect.Type, omitManagedFields bool) error {
	if p.api.Kind() != reflect.Struct {
		return fmt.Errorf("the API type %s is not a struct", p.api)
	}
	c := &compiler{omitManagedFields: omitManagedFields, messages: map[[2]reflect.Type]*message{}}
	m, err := c.message(want, p.api, p.api.Name())
	if meta, ok := p.api.FieldByName("ObjectMeta"); ok && protoNumber(meta) != metadataNumber {
		c.jsonOnly = true
	}
	if err == nil && !c.jsonOnly && implements[protoUnmarshaler](p.api) {
		p.protobuf = m
	}
	return err
}

func (p *Plan) omitManagedFields() {
	if p.shape == nil {
		p.shape = withoutManagedFields
	} else if meta := p.shape.members["metadata"]; meta != nil {
		delete(meta.members, "managedFields")
	}
}

func (p *Plan) findKind(want reflect.Type) {
	fields, _ := namedFields(want)
	for _, field := range fields {
		switch {
		case field.typ.Kind() != reflect.String:
		case field.name == "apiVersion":
			p.apiVersion, p.wantsKind = field.index, true
		case field.name == "kind":
			p.kind, p.wantsKind = field.index, true
		}
	}
}

// API returns the API type, or nil.
func (p *Plan) API() reflect.Type { return p.api }

// ReadsProtobuf reports whether the plan can read protobuf as well as JSON.
func (p *Plan) ReadsProtobuf() bool { return p.protobuf != nil }

// MetadataOnly reports whether the API type is PartialObjectMetadata.
func (p *Plan) MetadataOnly() bool { return p.api == metadataType }

// A Scratch is a value that is used up before the next one is decoded, so the room in
// its slices can serve again. Recycle empties it, and zeroes that room.
type Scratch interface{ Recycle(Token) }

// Token keeps a user's type from being a [Scratch] by accident.
type Token struct{}

// A Decoder decodes the objects of one response. It is for one goroutine at a time.
type Decoder struct {
	plan          *Plan
	proto         protoDecoder
	pruned, typed []byte
}

// NewDecoder returns a decoder that follows p.
func (p *Plan) NewDecoder() *Decoder { return &Decoder{plan: p} }

// Decode fills dst, which is an addressable empty value of the plan's type. Its kind
// and API version, which lists and protobuf bodies leave out, are filled in, so that
// an object's state does not depend on how it came.
func (d *Decoder) Decode(object Raw, dst reflect.Value) error {
	for dst.Kind() == reflect.Pointer {
		dst.Set(reflect.New(dst.Type().Elem()))
		dst = dst.Elem()
	}
	if object.Format == Protobuf {
		return d.decodeProtobuf(object, dst)
	}
	return d.decodeJSON(object, dst)
}

func (d *Decoder) decodeProtobuf(object Raw, dst reflect.Value) error {
	if d.plan.protobuf == nil {
		return fmt.Errorf("protobuf cannot be read as %s without a built-in API type", dst.Type())
	}
	if d.plan.apiVersion != nil {
		dst.FieldByIndex(d.plan.apiVersion).SetString(d.proto.strings.intern(object.APIVersion))
	}
	if d.plan.kind != nil {
		dst.FieldByIndex(d.plan.kind).SetString(d.proto.strings.intern(object.Kind))
	}
	d.proto.depth, d.proto.budget = 0, maxDecoded
	s, err := d.proto.enter(object.Body)
	if err != nil {
		return err
	}
	return d.plan.protobuf.fill(&d.proto, s, dst)
}

func (d *Decoder) decodeJSON(object Raw, dst reflect.Value) error {
	body := object.Body
	if d.plan.shape != nil {
		d.pruned = d.pruned[:0]
		if _, err := d.plan.shape.prune(&d.pruned, body); err != nil {
			return err
		}
		body = d.pruned
	}
	if d.plan.wantsKind && len(object.Kind) > 0 && len(body) > 0 && body[0] == '{' {
		// These go first, so that the object's own win.
		d.typed = strconv.AppendQuote(append(d.typed[:0], `{"kind":`...), string(object.Kind))
		d.typed = strconv.AppendQuote(append(d.typed, `,"apiVersion":`...), string(object.APIVersion))
		if body = skipSpace(body[1:]); len(body) > 0 && body[0] != '}' {
			d.typed = append(d.typed, ',')
		}
		d.typed = append(d.typed, body...)
		body = d.typed
	}
	target := dst.Addr().Interface()
	if u, ok := target.(*unstructured.Unstructured); ok {
		target = &u.Object // its own method parses everything twice
	}
	return kjson.UnmarshalCaseSensitivePreserveInts(body, target)
}
