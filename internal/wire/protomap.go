package wire

import (
	"cmp"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

const mostEntriesExpected = 64

// decodeStringMap is mapOf for labels and annotations, without the cost of reflection.
func decodeStringMap(d *protoDecoder, outer *scanner, dst reflect.Value) error {
	const entrySize = 32
	entries := dst.Addr().Interface().(*map[string]string)
	if *entries == nil {
		*entries = make(map[string]string, min(outer.run(), mostEntriesExpected))
	}
	s, err := d.enterField(outer)
	if err = cmp.Or(err, d.spend(1, entrySize)); err != nil {
		return err
	}
	var entry [3]string // by field number
	for s.next() {
		switch {
		case s.number > 2:
		case s.wireType != protowire.BytesType:
			return errWireType
		default:
			entry[s.number] = d.strings.intern(s.bytes())
		}
	}
	(*entries)[entry[1]] = entry[2]
	return d.leave(s)
}

func mapOf(t reflect.Type, elem decodeFunc) decodeFunc {
	entryType := reflect.StructOf([]reflect.StructField{{Name: "Key", Type: t.Key()}, {Name: "Value", Type: t.Elem()}})
	entryPlan := new(message).set(1, fieldPlan{index: []int{0}, decode: decodeString}).set(2, fieldPlan{index: []int{1}, decode: elem})
	return func(d *protoDecoder, s *scanner, dst reflect.Value) error {
		if dst.IsNil() {
			dst.Set(reflect.MakeMapWithSize(t, min(s.run(), mostEntriesExpected)))
		}
		if err := d.spend(1, entryType.Size()); err != nil {
			return err
		}
		entry := d.borrow(entryType)
		defer d.giveBack(entry)
		if err := entryPlan.decode(d, s, entry); err != nil {
			return err
		}
		dst.SetMapIndex(entry.Field(0), entry.Field(1))
		return nil
	}
}

func (d *protoDecoder) borrow(t reflect.Type) reflect.Value {
	spare := d.spare[t]
	if len(spare) == 0 {
		return reflect.New(t).Elem()
	}
	d.spare[t] = spare[:len(spare)-1]
	return spare[len(spare)-1]
}

func (d *protoDecoder) giveBack(v reflect.Value) {
	if d.spare == nil {
		d.spare = map[reflect.Type][]reflect.Value{}
	}
	v.SetZero()
	d.spare[v.Type()] = append(d.spare[v.Type()], v)
}
