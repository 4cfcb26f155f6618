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
type interner struct {
	slots  []internSlot
	misses int
}

type internSlot struct {
	hash uint64 // spares a miss the trip to the text, which is seldom in the CPU's cache
	text string
}

func (in *interner) intern(text []byte) string {
	if len(text) < 2 || len(text) > longestInterned {
		return string(text)
	}
	if in.misses >= len(in.slots) && len(in.slots) < maxInterned {
		in.slots, in.misses = make([]internSlot, max(minInterned, 2*len(in.slots))), 0
	}
	hash := maphash.Bytes(internSeed, text)
	slot := &in.slots[hash&uint64(len(in.slots)-1)]
	if slot.hash != hash || slot.text != string(text) {
		*slot = internSlot{hash, string(text)}
		in.misses++
	}
	return slot.text
}
