package wire

import (
	"encoding"
	"errors"
	"math"
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A decodeFunc stores the field that s has stopped at in dst.
type decodeFunc func(d *Decoder, s *scanner, dst reflect.Value) error

var errWireType = errors.New("the protobuf value does not have the type of this field")

func (d *Decoder) enter(data []byte) (*scanner, error) {
	if d.depth == MaxDepth {
		return nil, errTooDeep
	}
	if d.depth == len(d.scanners) {
		d.scanners = append(d.scanners, &scanner{})
	}
	s := d.scanners[d.depth]
	s.data, s.at, s.err = data, 0, nil
	d.depth++
	return s, nil
}

func (d *Decoder) enterField(outer *scanner) (*scanner, error) {
	if outer.wireType != protowire.BytesType {
		return nil, errWireType
	}
	return d.enter(outer.bytes())
}

// leave is skipped after an error, since the next object starts afresh.
func (d *Decoder) leave(s *scanner) error {
	d.depth--
	return s.err
}

// A message is the plan for one protobuf message, by field number.
type message struct {
	fields []fieldPlan
	wanted fieldSet
}

func (m *message) set(number int, plan fieldPlan) *message {
	for len(m.fields) <= number {
		m.fields = append(m.fields, fieldPlan{})
	}
	m.fields[number], m.wanted = plan, m.wanted.with(number)
	return m
}

type fieldPlan struct {
	name   string
	index  []int      // of the destination, within the struct; empty for the struct itself
	decode decodeFunc // nil if the field is not wanted

	// Most fields are plain strings and numbers, which are worth storing without reflection.
	plain  reflect.Kind // String, Bool, Int32 or Int64 if the destination is one, as in the API
	offset uintptr      // of the destination, within the struct
}

func (m *message) decode(d *Decoder, outer *scanner, dst reflect.Value) error {
	s, err := d.enterField(outer)
	if err != nil {
		return err
	}
	return m.fill(d, s, dst)
}

func (m *message) fill(d *Decoder, s *scanner, dst reflect.Value) error {
	start := unsafe.Pointer(dst.UnsafeAddr())
	for s.seek(m.wanted) {
		if s.number >= len(m.fields) || m.fields[s.number].decode == nil {
			continue
		}
		plan, field := &m.fields[s.number], dst
		if plan.plain != reflect.Invalid && d.storePlain(s, plan.plain, unsafe.Add(start, plan.offset)) {
			continue
		}
		for _, i := range plan.index {
			field = field.Field(i)
		}
		if err := plan.decode(d, s, field); err != nil {
			if plan.name == "" || errors.Is(err, errTooDeep) {
				return err
			}
			return inField(plan.name, err)
		}
	}
	return d.leave(s)
}

// storePlain reports false if the field has the wrong type on the wire.
func (d *Decoder) storePlain(s *scanner, kind reflect.Kind, place unsafe.Pointer) bool {
	switch {
	case kind == reflect.String && s.wireType == protowire.BytesType:
		if text := (*string)(place); s.from < s.at || *text != "" { // protobuf sends empty strings too, and most are
			*text = d.strings.intern(s.bytes())
		}
	case kind == reflect.String || s.wireType != protowire.VarintType:
		return false
	case kind == reflect.Bool:
		*(*bool)(place) = s.scalar != 0
	case kind == reflect.Int32:
		*(*int32)(place) = int32(s.scalar)
	default:
		*(*int64)(place) = int64(s.scalar)
	}
	return true
}

// addressOf is dst.Addr().Interface().(*T), without the cost of looking up the type *T.
func addressOf[T any](dst reflect.Value) *T { return (*T)(unsafe.Pointer(dst.UnsafeAddr())) }

func pointerTo(elem decodeFunc) decodeFunc {
	return func(d *Decoder, s *scanner, dst reflect.Value) error {
		if err := d.allocate(dst); err != nil {
			return err
		}
		return elem(d, s, dst.Elem())
	}
}

// packedAs returns the wire type of t in a packed list, or BytesType if it cannot be packed.
func packedAs(t reflect.Type) protowire.Type {
	switch kind := t.Kind(); {
	case kind >= reflect.Bool && kind <= reflect.Uint64:
		return protowire.VarintType
	case kind == reflect.Float64:
		return protowire.Fixed64Type
	default:
		return protowire.BytesType
	}
}

func listOf(elements choice[int, decodeFunc], packed protowire.Type) decodeFunc {
	appendOne := func(d *Decoder, s *scanner, dst reflect.Value, counted bool) error {
		n := dst.Len()
		if n == dst.Cap() {
			// Elements follow one another, so counting them gives one allocation of the right size.
			room := max(n, 1)
			if counted {
				room = max(n, s.runLength())
			}
			if err := d.spend(room, dst.Type().Elem().Size()); err != nil {
				return err
			}
			dst.Grow(room)
			dst.SetCap(n + room) // a list with spare room cannot be shared
		}
		dst.SetLen(n + 1)
		return elements.of(n)(d, s, dst.Index(n))
	}
	return func(d *Decoder, s *scanner, dst reflect.Value) error {
		if packed == protowire.BytesType || s.wireType != protowire.BytesType {
			return appendOne(d, s, dst, true)
		}
		run, err := d.enterField(s)
		if err != nil {
			return err
		}
		for run.wireType = packed; run.at < len(run.data) && run.value(); {
			if err := appendOne(d, run, dst, false); err != nil {
				return err
			}
		}
		return d.leave(run)
	}
}

// leaf makes the decodeFunc for a value that has no fields of interest.
func leaf(wireType protowire.Type, store decodeFunc) decodeFunc {
	return func(d *Decoder, s *scanner, dst reflect.Value) error {
		if s.wireType != wireType {
			return errWireType
		}
		return store(d, s, dst)
	}
}

func skipProtobuf(*Decoder, *scanner, reflect.Value) error { return nil }

func decodeString(d *Decoder, s *scanner, dst reflect.Value) error {
	if s.wireType != protowire.BytesType {
		return errWireType
	}
	dst.SetString(d.strings.intern(s.bytes()))
	return nil
}

func decodeInt(bits int) decodeFunc {
	return leaf(protowire.VarintType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		dst.SetInt(int64(s.scalar) << (64 - bits) >> (64 - bits))
		return nil
	})
}

var (
	decodeUint = leaf(protowire.VarintType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		dst.SetUint(s.scalar)
		return nil
	})

	scalars = map[reflect.Kind]decodeFunc{
		reflect.String: decodeString,
		reflect.Uint32: decodeUint,
		reflect.Uint64: decodeUint,
		reflect.Bool: leaf(protowire.VarintType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
			dst.SetBool(s.scalar != 0)
			return nil
		}),
		reflect.Float64: leaf(protowire.Fixed64Type, func(_ *Decoder, s *scanner, dst reflect.Value) error {
			dst.SetFloat(math.Float64frombits(s.scalar))
			return nil
		}),
	}

	decodeBytes = leaf(protowire.BytesType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		dst.SetBytes(append([]byte{}, s.bytes()...))
		return nil
	})

	decodeItself = leaf(protowire.BytesType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		return dst.Addr().Interface().(protoUnmarshaler).Unmarshal(lend(dst.Type(), s.bytes()))
	})

	decodeQuantity = leaf(protowire.BytesType, func(d *Decoder, s *scanner, dst reflect.Value) (err error) {
		d.unsharable++
		*addressOf[resource.Quantity](dst), err = d.parseQuantity(s.bytes())
		return err
	})

	decodeAPITime = leaf(protowire.BytesType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		return addressOf[metav1.Time](dst).Unmarshal(s.bytes())
	})

	decodeTime = leaf(protowire.BytesType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		var t metav1.Time
		err := t.Unmarshal(s.bytes())
		dst.Set(reflect.ValueOf(t.UTC()))
		return err
	})

	decodeText = leaf(protowire.BytesType, func(_ *Decoder, s *scanner, dst reflect.Value) error {
		if len(s.bytes()) == 0 {
			return nil // as JSON, which leaves the field out
		}
		return dst.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText(lend(dst.Type(), s.bytes()))
	})
)
