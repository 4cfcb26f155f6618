package wire

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	longestInterned = 128
	minInterned     = 1 << 8
	maxInterned     = 1 << 13
)

var seed = maphash.MakeSeed()

// An interner lets objects share the strings that they repeat: namespaces, nodes, labels, phases.
// It is a cache of bounded size, and takes a string only when that comes again, so it keeps no unique ones.
// It has no tables until it has seen enough strings to fill one, which a quiet watch never does.
type interner struct {
	slots     []internSlot
	boxed     []any                // the text of each slot again, since putting a string in an interface allocates
	sightings *[maxInterned]uint16 // a few bits of each recent string that was not taken
	misses    int

	quantities []parsedQuantity // a cache too, which comes with the first table

	// own has the name, the UID and the version of the present object, which the stream holds anyway.
	own [3]string
}

type internSlot struct {
	key  textKey // spares most lookups the trip to the text, which is seldom in the CPU's cache
	text string
}

// A textKey has all the bytes of a text of up to shortText, and the hash of a longer one.
type textKey struct{ head, tail uint64 }

const shortText = 2 * wordSize

// keyOf needs at least two bytes. Its head and its tail may overlap.
func keyOf(text []byte) textKey {
	switch n, order := len(text), binary.LittleEndian; {
	case n > shortText:
		return textKey{head: maphash.Bytes(seed, text)}
	case n >= 8:
		return textKey{order.Uint64(text), order.Uint64(text[n-8:])}
	case n >= 4:
		return textKey{uint64(order.Uint32(text)), uint64(order.Uint32(text[n-4:]))}
	default:
		return textKey{uint64(order.Uint16(text)), uint64(order.Uint16(text[n-2:]))}
	}
}

// spread mixes the bits of a key. Keys that collide only miss the cache, so it needs no secret.
func (k textKey) spread() uint64 {
	high, low := bits.Mul64(k.head^0x9e3779b97f4a7c15, k.tail^0xc2b2ae3d27d4eb4f)
	return high ^ low
}

func (in *interner) intern(text []byte) string {
	for i := range in.own {
		if in.own[i] == string(text) {
			return in.own[i]
		}
	}
	if i := in.place(text); i >= 0 {
		return in.slots[i].text
	}
	return string(text)
}

func (in *interner) internAsAny(text []byte) any {
	i := in.place(text)
	if i < 0 {
		return string(text)
	}
	if len(in.boxed) != len(in.slots) {
		in.boxed = make([]any, len(in.slots))
	}
	if boxed, _ := in.boxed[i].(string); boxed != in.slots[i].text {
		in.boxed[i] = in.slots[i].text
	}
	return in.boxed[i]
}

// place returns the index of the slot that now holds text, or -1.
func (in *interner) place(text []byte) int {
	if len(text) < 2 || len(text) > longestInterned {
		return -1
	}
	if in.slots == nil {
		in.miss()
		return -1
	}
	key := keyOf(text)
	hash := key.spread()
	i := int(hash & uint64(len(in.slots)-1))
	if slot := &in.slots[i]; slot.key == key && len(slot.text) == len(text) && (len(text) <= shortText || slot.text == string(text)) {
		return i
	}
	if sighting, mark := &in.sightings[hash%maxInterned], uint16(hash>>48); *sighting != mark {
		*sighting = mark
		return -1
	}
	in.miss()
	i = int(hash & uint64(len(in.slots)-1))
	in.slots[i] = internSlot{key, string(text)}
	return i
}

// miss doubles the table when as many strings were not in it as it has slots.
func (in *interner) miss() {
	in.misses++
	if in.misses < max(minInterned, len(in.slots)) || len(in.slots) == maxInterned {
		return
	}
	in.slots, in.misses = make([]internSlot, max(minInterned, 2*len(in.slots))), 0
	if in.sightings == nil {
		in.sightings = new([maxInterned]uint16)
	}
}

type parsedQuantity struct {
	text  string
	value resource.Quantity
}

// quantity parses a text, unless it has done so lately.
func (in *interner) quantity(text []byte) (resource.Quantity, error) {
	const cached = 64
	var slot *parsedQuantity
	if in.slots != nil && len(text) > 0 {
		if in.quantities == nil {
			in.quantities = make([]parsedQuantity, cached)
		}
		slot = &in.quantities[maphash.Bytes(seed, text)%cached]
		if slot.text == string(text) {
			return slot.value, nil
		}
	}
	if err := checkQuantity(text); err != nil {
		return resource.Quantity{}, err
	}
	own := in.intern(text)
	q, err := resource.ParseQuantity(own)
	// A copy differs if the number is too long for an int64, and so is behind a pointer that must not be shared.
	if slot != nil && err == nil && q == q.DeepCopy() {
		*slot = parsedQuantity{own, q}
	}
	return q, err
}
