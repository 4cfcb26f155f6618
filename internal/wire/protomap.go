package wire

import (
	"cmp"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

const mostEntriesExpected = 64

// decodeStringMap is mapOf for labels and annotations, without the cost of reflection.
func decodeStringMap(d *Decoder, outer *scanner, dst reflect.Value) error {
	entries := dst.Addr().Interface().(*map[string]string)
	if *entries == nil {
		*entries = make(map[string]string, min(outer.run(), mostEntriesExpected))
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
			size = min(outer.run(), mostEntriesExpected)
		}
		d.putEntry(dst, entry, before, size)
		return cmp.Or(err, d.leave(s))
	}
}
