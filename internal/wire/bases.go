package wire

import (
	"hash/maphash"
	"maps"
	"strings"
	"sync"
	"unsafe"
	"weak"
)

// bases finds the object to decode another beside: its last version, or else a sibling, or else the
// object that came just before. A wrong guess only shares less. Its pointers are weak, so it need not
// be told of deletions or lists, and keeps nothing alive that the reader has dropped.
type bases struct {
	mu      sync.Mutex // guards the rest, since a plan may have several decoders
	objects map[uint64]weak.Pointer[byte]
	latest  weak.Pointer[byte]
	sweepAt int
}

// baseKeys are the keys in bases of one object, and of its family.
type baseKeys struct{ own, family uint64 }

// keysOf tells a family by the name, since controllers name what they make by adding a dash and a suffix.
func keysOf(object *Raw) baseKeys {
	prefix := object.Name[:strings.LastIndexByte(object.Name, '-')+1]
	return baseKeys{maphash.String(seed, object.UID), maphash.String(seed, prefix)}
}

// find returns nil if there is no base.
func (b *bases) find(keys baseKeys) (base unsafe.Pointer, isLastVersion bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := b.objects[keys.own].Value(); last != nil {
		return unsafe.Pointer(last), true
	}
	if sibling := b.objects[keys.family].Value(); sibling != nil {
		return unsafe.Pointer(sibling), false
	}
	return unsafe.Pointer(b.latest.Value()), false
}

// add offers an object that will not change any more.
func (b *bases) add(keys baseKeys, object unsafe.Pointer) {
	const fewestSwept = 16
	reference := weak.Make((*byte)(object))
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.objects == nil {
		b.objects = map[uint64]weak.Pointer[byte]{}
	}
	if len(b.objects) >= b.sweepAt {
		maps.DeleteFunc(b.objects, func(_ uint64, p weak.Pointer[byte]) bool { return p.Value() == nil })
		b.sweepAt = max(fewestSwept, 2*len(b.objects))
	}
	b.objects[keys.own], b.objects[keys.family], b.latest = reference, reference, reference
}
