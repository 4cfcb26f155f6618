package wire

import (
	"hash/maphash"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	minManagedSlots = 1 << 6
	maxManagedSlots = 1 << 14
	maxManagedBytes = 32 << 20
)

// A managedCache lets objects share what their managedFields repeat. The pods of one
// owner have the same entry for it, which is a quarter of each. The cache is of bounded size.
type managedCache struct {
	slots  []managedSlot
	misses int
	bytes  int
}

type managedSlot struct {
	candidate uint64 // the hash of what was seen once; much is never seen again, and must evict nothing
	encoded   string
	fields    *metav1.FieldsV1
}

func (c *managedCache) decode(encoded []byte) (*metav1.FieldsV1, error) {
	if c.misses >= len(c.slots) && len(c.slots) < maxManagedSlots {
		*c = managedCache{slots: make([]managedSlot, max(minManagedSlots, 4*len(c.slots)))}
	}
	hash := maphash.Bytes(internSeed, encoded)
	slot := &c.slots[hash&uint64(len(c.slots)-1)]
	if slot.fields != nil && slot.encoded == string(encoded) {
		return slot.fields, nil
	}
	c.misses++
	fields := new(metav1.FieldsV1)
	if err := fields.Unmarshal(encoded); err != nil {
		return nil, err
	}
	if bytes := c.bytes - len(slot.encoded) + len(encoded); slot.candidate == hash && bytes <= maxManagedBytes {
		slot.encoded, slot.fields, c.bytes = string(encoded), fields, bytes
	}
	slot.candidate = hash
	return fields, nil
}

var decodeManaged = leaf(protowire.BytesType, func(d *protoDecoder, s *scanner, dst reflect.Value) error {
	fields, err := d.managed.decode(s.bytes())
	dst.Set(reflect.ValueOf(fields))
	return err
})
