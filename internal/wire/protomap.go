package wire

import (
	"cmp"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
)

const mostEntriesExpected = 64

// decodeStringMap is mapOf for labels and annotations, without the cost of reflection.
func decodeStringMap(d *Decoder, outer *scanner, dst reflect.Value) error {
	entries := addressOf[map[string]string](dst)
	if *entries == nil {
		*entries = make(map[string]string, min(outer.runLength(), mostEntriesExpected))
	}
	s, err := d.enterField(outer)
	if err = cmp.Or(err, d.spendOnEntry(len(*entries), stringEntrySize)); err != nil {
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

// decodeResourceList is mapOf for quantities, without the cost of reflection.
func decodeResourceList(d *Decoder, outer *scanner, dst reflect.Value) error {
	entries := addressOf[map[string]resource.Quantity](dst) // a named string type makes no difference to a map's memory
	if *entries == nil {
		*entries = map[string]resource.Quantity{}
	}
	if outer.wireType != protowire.BytesType {
		return errWireType
	}
	key, value, err := pair(outer.bytes())
	if err = cmp.Or(err, d.spendOnEntry(len(*entries), anySize+quantityType.Size())); err != nil {
		return err
	}
	(*entries)[d.strings.intern(key)], err = d.parseQuantity(value)
	return err
}

func (d *Decoder) parseQuantity(message []byte) (resource.Quantity, error) {
	text, _, err := pair(message)
	if err = cmp.Or(err, checkQuantity(text)); err != nil || text == nil {
		return resource.Quantity{}, err
	}
	return resource.ParseQuantity(d.strings.intern(text))
}

func mapOf(t reflect.Type, values choice[string, decodeFunc]) decodeFunc {
	entryType := entryOf(t)
	return func(d *Decoder, outer *scanner, dst reflect.Value) error {
		s, err := d.enterField(outer)
		if err != nil {
			return err
		}
		key, _, _ := pair(s.data) // s finds any error
		decode := values.of(string(key))
		if decode == nil {
			return d.leave(s)
		}
		entry, before := d.borrow(entryType), d.unsharable
		defer d.giveBack(entry)
		entry.Field(0).SetString(d.strings.intern(key))
		for err = d.spendOnEntry(dst.Len(), entryType.Size()); err == nil && s.next(); {
			if s.number == 2 {
				err = decode(d, s, entry.Field(1))
			}
		}
		size := 0
		if dst.IsNil() && values.others != nil {
			size = min(outer.runLength(), mostEntriesExpected)
		}
		d.putEntry(dst, entry, before, size)
		return cmp.Or(err, d.leave(s))
	}
}
