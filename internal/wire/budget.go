package wire

import (
	"fmt"
	"reflect"
)

// This file bounds the memory of one object. Two bytes on the wire can stand for a struct of
// hundreds, so every list, map and pointer is paid for before it is made, or taken from the base.
// Strings are not counted, since [MaxFrame] bounds them.

// The sizes of Go's own structures, in bytes, rounded up.
const (
	anySize         = 16
	sliceSize       = 24
	stringEntrySize = 32 // also that of an entry of an unstructured object
	mapSize         = 48

	// A map's first entry brings room for this many. A larger map is about half empty.
	entriesAtOnce = 8
)

var errOverBudget = fmt.Errorf("the object would take more than the limit of %d MiB", maxDecoded>>20)

func (d *Decoder) spend(count int, each uintptr) error {
	// Once the budget is spent it stays so, and int64 keeps the product from overflowing.
	d.budget = max(-1, d.budget-int64(count)*int64(each))
	if d.budget < 0 {
		return errOverBudget
	}
	return nil
}

// spendOnEntry pays for one more entry in a map that has some number of them.
func (d *Decoder) spendOnEntry(entries int, size uintptr) error {
	const largestInline = 144 // of a larger entry, the map's room holds only a pointer
	switch {
	case entries == 0:
		return d.spend(1, mapSize+size+entriesAtOnce*min(size, largestInline))
	case entries < entriesAtOnce:
		return d.spend(1, size)
	default:
		return d.spend(2, size)
	}
}

// vet consumes JSON that other code is about to decode into a t, and leaves errors in the cursor. It pays
// for what that code will make, and refuses a quantity that it would not finish parsing. Where the
// JSON does not have the shape of t, the cost is taken to be that of an unstructured value.
func (d *Decoder) vet(t reflect.Type) {
	c := &d.json
	for t.Kind() == reflect.Pointer && c.peek() != 'n' {
		t = t.Elem()
		c.failIf(d.spend(1, t.Size()))
	}
	switch next := c.peek(); {
	case next == '[' && !keepsBytes[t]:
		d.vetList(t)
	case next == '{' && !keepsBytes[t]:
		d.vetObject(t)
	case parsesQuantity(t):
		c.failIf(checkQuantity(c.skip()))
	default:
		c.skip()
	}
}

func (d *Decoder) vetList(t reflect.Type) {
	c, elem := &d.json, anyType
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Array {
		elem = t.Elem()
	}
	c.failIf(d.spend(1, sliceSize))
	for more := c.enter(']'); more; more = c.next(']') {
		c.failIf(d.spend(1, anySize+elem.Size()))
		d.vet(elem)
	}
}

func (d *Decoder) vetObject(t reflect.Type) {
	c, elem, entries := &d.json, anyType, 0
	if t.Kind() == reflect.Map {
		elem = t.Elem()
	}
	c.failIf(d.spend(1, mapSize))
	for more := c.enter('}'); more; more = c.next('}') {
		switch field, known := d.fieldOf(t, c.key()); {
		case known:
			c.failIf(d.spend(1, field.embeddedSize))
			d.vet(field.Type)
		case t.Kind() == reflect.Struct && !readsOwnJSON(t):
			c.skip()
		default:
			c.failIf(d.spendOnEntry(entries, stringEntrySize+elem.Size()))
			entries++
			d.vet(elem)
		}
	}
}

// fieldOf finds a member of t, if that is a struct.
func (d *Decoder) fieldOf(t reflect.Type, name []byte) (member, bool) {
	if t.Kind() != reflect.Struct {
		return member{}, false
	}
	if d.members[t] == nil {
		if d.members == nil {
			d.members = map[reflect.Type]map[string]member{}
		}
		d.members[t] = membersOf(t)
	}
	field, ok := d.members[t][string(name)]
	return field, ok
}
