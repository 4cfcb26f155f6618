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
	slots  []string
	misses int
}

func (in *interner) intern(text []byte) string {
	if len(text) < 2 || len(text) > longestInterned {
		return string(text)
	}
	if in.misses >= len(in.slots) && len(in.slots) < maxInterned {
		in.slots, in.misses = make([]string, max(minInterned, 2*len(in.slots))), 0
	}
	slot := &in.slots[maphash.Bytes(internSeed, text)&uint64(len(in.slots)-1)]
	if *slot != string(text) {
		*slot = string(text)
		in.misses++
	}
	return *slot
}
