package wire

import (
	"hash/maphash"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// shortestShared is the size on the wire below which decoding is cheaper than looking up.
	shortestShared = 16

	// deepestShared keeps time linear, since every level that may be shared reads all that is inside it.
	deepestShared = 8

	// missesBeforeSharing spares a quiet watch the table.
	missesBeforeSharing = 2

	minSharedSlots = 1 << 6
	maxSharedSlots = 1 << 16
	maxSharedBytes = 64 << 20
)

// A partCache lets objects share the parts that they repeat. The pods of one owner have
// the same probes, security contexts and resources.
type partCache struct {
	slots  []partSlot
	misses int
	bytes  int
}

type partSlot struct {
	candidate uint64 // the hash of a part seen once; many are never seen again, and must evict nothing
	hash      uint64
	part      *part
}

type part struct {
	encoded string
	value   reflect.Value
	bytes   int // roughly, of both
}

// worthSharing is true of an optional struct, and of one that starts with a list of resources.
// It is false of the metadata, so every object has labels and annotations of its own.
func worthSharing(t reflect.Type) bool {
	optional := t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct
	resources := t.Kind() == reflect.Struct && t.NumField() > 0 && isResourceList(t.Field(0).Type)
	return (optional || resources) && !writesWhenRead(t, map[reflect.Type]bool{})
}

func isResourceList(t reflect.Type) bool { return t.Kind() == reflect.Map && t.Elem() == quantityType }

// writesWhenRead finds a Quantity, which stores its text when it is printed or encoded. The
// readers of two objects would race for it. One in a map does no harm, since they get a copy.
func writesWhenRead(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || isResourceList(t) {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return writesWhenRead(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if writesWhenRead(field.Type, seen) {
				return true
			}
		}
	default:
	}
	return t == quantityType
}

// shared makes decode reuse its result for the same bytes.
func shared(decode decodeFunc) decodeFunc {
	seed := maphash.MakeSeed() // of its own, since another type may have the same bytes
	return func(d *Decoder, s *scanner, dst reflect.Value) error {
		// Protobuf would merge a field that comes twice, and that must not write to a shared part.
		dst.SetZero()
		if d.live == nil || s.wireType != protowire.BytesType || len(s.bytes()) < shortestShared || d.depth > deepestShared {
			return decode(d, s, dst)
		}
		encoded := s.bytes()
		hash := maphash.Bytes(seed, encoded)
		if p := d.parts.find(hash); p != nil && p.encoded == string(encoded) && p.value.Type() == dst.Type() {
			dst.Set(p.value)
			return d.spend(1, uintptr(p.bytes-2*len(encoded))) // so that the limit does not depend on what came before
		}
		budget := d.budget
		if err := decode(d, s, dst); err != nil {
			return err
		}
		d.parts.offer(hash, encoded, dst, int(budget-d.budget)+2*len(encoded))
		return nil
	}
}

func (c *partCache) slot(hash uint64) *partSlot { return &c.slots[hash&uint64(len(c.slots)-1)] }

func (c *partCache) find(hash uint64) *part {
	if c.slots == nil || c.slot(hash).hash != hash {
		return nil
	}
	return c.slot(hash).part
}

// offer keeps a part the second time that it comes.
func (c *partCache) offer(hash uint64, encoded []byte, value reflect.Value, size int) {
	if c.misses++; c.misses > max(len(c.slots), missesBeforeSharing) && len(c.slots) < maxSharedSlots {
		*c = partCache{slots: make([]partSlot, max(minSharedSlots, 4*len(c.slots)))}
	}
	if c.slots == nil {
		return
	}
	slot := c.slot(hash)
	bytes := c.bytes + size
	if slot.part != nil {
		bytes -= slot.part.bytes
	}
	if slot.candidate == hash && bytes <= maxSharedBytes {
		// Through Interface it is a copy, and does not keep the rest of its object alive.
		slot.hash, slot.part, c.bytes = hash, &part{string(encoded), reflect.ValueOf(value.Interface()), size}, bytes
	}
	slot.candidate = hash
}
