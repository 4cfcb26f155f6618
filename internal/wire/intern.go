package wire

import "hash/maphash"

const (
	longestInterned = 128
	minInterned     = 1 << 8
	maxInterned     = 1 << 13
)

var internSeed = maphash.MakeSeed()

// An interner lets objects share the strings that they repeat: namespaces, nodes,
// labels, phases. It is a cache of bounded size, so unique strings only pass through.
// It has no table until it has seen enough strings to fill one, which a quiet watch never does.
type interner struct {
	slots  []internSlot
	misses int
}

type internSlot struct {
	hash  uint64 // spares a miss the trip to the text, which is seldom in the CPU's cache
	text  string
	boxed any // the text again, since putting a string in an interface allocates
}

func (in *interner) intern(text []byte) string {
	if slot := in.slot(text); slot != nil {
		return slot.text
	}
	return string(text)
}

func (in *interner) internAsAny(text []byte) any {
	slot := in.slot(text)
	if slot == nil {
		return string(text)
	}
	if slot.boxed == nil {
		slot.boxed = slot.text
	}
	return slot.boxed
}

// slot returns the slot that now holds text, or nil.
func (in *interner) slot(text []byte) *internSlot {
	if len(text) < 2 || len(text) > longestInterned {
		return nil
	}
	if in.misses >= max(minInterned, len(in.slots)) && len(in.slots) < maxInterned {
		in.slots, in.misses = make([]internSlot, max(minInterned, 2*len(in.slots))), 0
	}
	if in.slots == nil {
		in.misses++
		return nil
	}
	hash := maphash.Bytes(internSeed, text)
	slot := &in.slots[hash&uint64(len(in.slots)-1)]
	if slot.hash != hash || slot.text != string(text) {
		*slot = internSlot{hash: hash, text: string(text)}
		in.misses++
	}
	return slot
}
