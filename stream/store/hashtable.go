package store

import (
	"slices"

	"github.com/google/btree"
)

// An epoch is the time between two snapshots. Every part of a store notes the epoch in
// which it was made. A part of the present epoch is in no snapshot, so it is changed in
// place. An older part is copied first. A store that nobody reads therefore copies nothing.
type epoch uint64

const (
	pageSize  = 16 // slots
	groupSize = 64 // pages
)

// A hashTable is a hash table that snapshots can share. It uses linear probing over one array
// of slots. The array is cut into pages, so that a change copies only a little of it.
// The zero hashTable is empty. The caller hashes the keys.
type hashTable[K comparable, V any] struct {
	groups []*group[K, V]
	made   epoch  // of groups
	size   uint64 // the number of slots: zero, or a power of two
	len    int
}

type group[K comparable, V any] struct {
	made  epoch
	pages [groupSize]*page[K, V] // nil until one of its slots is used
}

type page[K comparable, V any] struct {
	made  epoch
	slots [pageSize]slot[K, V]
}

type slot[K comparable, V any] struct {
	hash uint64
	item *item[K, V] // nil if the slot is free
}

type item[K comparable, V any] struct {
	key   K
	value V
	made  epoch
}

// find returns the item with this key, and its place. If there is none, it returns nil and the place for it.
func (t *hashTable[K, V]) find(hash uint64, key K) (*item[K, V], uint64) {
	if t.size == 0 {
		return nil, 0
	}
	for at := hash & (t.size - 1); ; at = t.next(at) {
		if s := t.slot(at); s.item == nil || s.hash == hash && s.item.key == key {
			return s.item, at
		}
	}
}

// first returns the first item whose key has this hash, or nil.
func (t *hashTable[K, V]) first(hash uint64) *item[K, V] {
	if t.size == 0 {
		return nil
	}
	for at := hash & (t.size - 1); ; at = t.next(at) {
		if s := t.slot(at); s.item == nil || s.hash == hash {
			return s.item
		}
	}
}

// edit returns the item with this key, for the caller to change. If that is a new item or
// a copy, fresh is true, and whatever else points to the old item must be updated.
func (t *hashTable[K, V]) edit(now epoch, hash uint64, key K) (_ *item[K, V], fresh bool) {
	found, at := t.find(hash, key)
	if found != nil && found.made == now {
		return found, false
	}
	own := &item[K, V]{key: key, made: now}
	if found != nil {
		own.value = found.value
	} else {
		t.len++
	}
	if uint64(t.len) > t.size*2/3 {
		t.resize(now, max(2*t.size, pageSize))
		_, at = t.find(hash, key)
	}
	t.set(now, at, slot[K, V]{hash, own})
	return own, true
}

// delete removes the item with this key and returns it, or nil.
func (t *hashTable[K, V]) delete(now epoch, hash uint64, key K) *item[K, V] {
	found, hole := t.find(hash, key)
	if found == nil {
		return nil
	}
	// A search stops at a free slot, so each later item whose search passes the hole is moved into it.
	mask := t.size - 1
	for at := t.next(hole); t.slot(at).item != nil; at = t.next(at) {
		if s := t.slot(at); (at-s.hash)&mask >= (at-hole)&mask {
			t.set(now, hole, s)
			hole = at
		}
	}
	t.set(now, hole, slot[K, V]{})
	t.len--
	if t.size > pageSize && uint64(t.len) < t.size/8 {
		t.resize(now, t.size/2)
	}
	return found
}

func (t *hashTable[K, V]) next(at uint64) uint64 { return (at + 1) & (t.size - 1) }

func (t *hashTable[K, V]) slot(at uint64) slot[K, V] {
	if p := t.groups[at/pageSize/groupSize].pages[at/pageSize%groupSize]; p != nil {
		return p.slots[at%pageSize]
	}
	return slot[K, V]{}
}

// set writes a slot. It first copies each part on the way there that a snapshot may share.
func (t *hashTable[K, V]) set(now epoch, at uint64, s slot[K, V]) {
	if t.made != now {
		t.groups, t.made = slices.Clone(t.groups), now
	}
	g := &t.groups[at/pageSize/groupSize]
	if (*g).made != now {
		*g = &group[K, V]{made: now, pages: (*g).pages}
	}
	p := &(*g).pages[at/pageSize%groupSize]
	if *p == nil {
		*p = &page[K, V]{made: now}
	} else if (*p).made != now {
		*p = &page[K, V]{made: now, slots: (*p).slots}
	}
	(*p).slots[at%pageSize] = s
}

func (t *hashTable[K, V]) resize(now epoch, size uint64) {
	old := *t
	t.groups = make([]*group[K, V], max(size/pageSize/groupSize, 1))
	t.made, t.size = now, size
	for i := range t.groups {
		t.groups[i] = &group[K, V]{made: now}
	}
	for from := range old.size {
		if s := old.slot(from); s.item != nil {
			at := s.hash & (size - 1)
			for t.slot(at).item != nil {
				at = t.next(at)
			}
			t.set(now, at, s)
		}
	}
}

// degree is small because a change after a snapshot copies the nodes on its path.
const degree = 8

// A tree is an ordered set that snapshots can share. The embedded tree is for reading only.
type tree[E any] struct {
	*btree.BTreeG[E]
	made epoch
}

func newTree[E any](now epoch, less func(a, b E) bool) tree[E] {
	return tree[E]{btree.NewWithFreeListG(degree, less, btree.NewFreeListG[E](0)), now}
}

// edit returns the set for the caller to change.
func (t *tree[E]) edit(now epoch) *btree.BTreeG[E] {
	if t.made != now {
		t.BTreeG, t.made = t.Clone(), now
	}
	return t.BTreeG
}
