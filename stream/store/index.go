package store

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// An Index finds the objects of a store by values of type V, such as their node or their owner.
type Index[T any, V comparable] struct {
	values func(stream.Key, T) []V
	slot   int // in Snapshot.indexes
}

// NewIndex adds an index to s, which may be running. The function returns the values under
// which an object is to be found. It must always return the same values for the same state.
func NewIndex[T any, V comparable](s *Store[T], values func(T) []V) *Index[T, V] {
	return NewKeyedIndex(s, func(_ stream.Key, object T) []V { return values(object) })
}

// NewKeyedIndex is [NewIndex] for a function that also needs the object's key. That is
// so whenever a value names another object, since the name is only unique within a
// namespace and an origin:
//
//	func(key stream.Key, p Pod) []stream.Key { return []stream.Key{key.WithName(p.Owner)} }
func NewKeyedIndex[T any, V comparable](s *Store[T], values func(stream.Key, T) []V) *Index[T, V] {
	index := &Index[T, V]{values: values}
	s.writing.Lock()
	defer s.writing.Unlock()
	s.Snapshot() // readers now use this one, so the epoch stands still

	filled := &buckets[T, V]{index: index}
	s.working.ordered.Ascend(func(e *entry[T]) bool {
		filled.prepare(e.key, nil, &e.value.object)
		filled.apply(s.epoch, e, true)
		return true
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	index.slot = len(s.working.indexes)
	s.working.indexes = append(s.working.indexes, filled)
	if !s.unsettled {
		s.publish(nil)
	}
	return index
}

// Lookup yields the objects of a snapshot that have this value, in the order of their keys.
func (x *Index[T, V]) Lookup(in *Snapshot[T], value V) iter.Seq2[stream.Key, T] {
	// This is small enough to be inlined, so a loop over it allocates nothing.
	return func(yield func(stream.Key, T) bool) { x.lookup(in, value, yield) }
}

func (x *Index[T, V]) lookup(in *Snapshot[T], value V, yield func(stream.Key, T) bool) {
	var all *buckets[T, V]
	if x.slot < len(in.indexes) {
		all, _ = in.indexes[x.slot].(*buckets[T, V])
	}
	if all == nil || all.index != x { // the snapshot is older than the index
		in.ordered.Ascend(func(e *entry[T]) bool {
			return !slices.Contains(x.values(e.key, e.value.object), value) || yield(e.key, e.value.object)
		})
		return
	}
	switch found, _ := all.byValue.find(maphash.Comparable(seed, value), value); {
	case found == nil:
	case found.value.only != nil:
		yield(found.value.only.key, found.value.only.value.object)
	default:
		found.value.several.Ascend(func(e *entry[T]) bool { return yield(e.key, e.value.object) })
	}
}

// postings are the contents of one index in one view, whatever the type of its values.
type postings[T any] interface {
	// prepare works out the values of an object before and after a change. Either state may be nil.
	prepare(key stream.Key, before, after *T)

	// apply makes the prepared change. If fresh is true, e replaces the entry that had its key.
	apply(now epoch, e *entry[T], fresh bool)

	freeze() postings[T]
	reset()
}

type buckets[T any, V comparable] struct {
	index         *Index[T, V]
	byValue       table[V, bucket[T]]
	before, after []V // of the prepared change
}

// A bucket has the objects with one value. Values such as addresses mostly have one, which needs no tree.
type bucket[T any] struct {
	only    *entry[T]
	several tree[*entry[T]]
}

func (b *buckets[T, V]) prepare(key stream.Key, before, after *T) {
	b.before, b.after = b.before[:0], b.after[:0]
	if before != nil {
		b.before = append(b.before, b.index.values(key, *before)...)
	}
	if after != nil {
		b.after = append(b.after, b.index.values(key, *after)...)
	}
}

func (b *buckets[T, V]) apply(now epoch, e *entry[T], fresh bool) {
	switch {
	case !slices.Equal(b.before, b.after):
		for _, value := range b.before {
			b.remove(now, value, e)
		}
	case !fresh:
		return // the buckets point to e already
	}
	for _, value := range b.after {
		if value == value { //nolint:staticcheck,gocritic // NaN could be neither found nor removed
			b.add(now, value, e)
		}
	}
}

func (b *buckets[T, V]) add(now epoch, value V, e *entry[T]) {
	found, _ := b.byValue.edit(now, maphash.Comparable(seed, value), value)
	to := &found.value
	if to.several.BTreeG == nil {
		if to.only == nil || to.only.key == e.key {
			to.only = e
			return
		}
		to.several = newEntryTree[T](now)
		to.several.ReplaceOrInsert(to.only)
		to.only = nil
	}
	to.several.edit(now).ReplaceOrInsert(e)
}

func (b *buckets[T, V]) remove(now epoch, value V, e *entry[T]) {
	hash := maphash.Comparable(seed, value)
	switch found, _ := b.byValue.find(hash, value); {
	case found == nil: // the function gave this value twice
	case found.value.only == nil:
		found, _ = b.byValue.edit(now, hash, value)
		if found.value.several.edit(now).Delete(e); found.value.several.Len() == 0 {
			b.byValue.delete(now, hash, value)
		}
	case found.value.only.key == e.key:
		b.byValue.delete(now, hash, value)
	}
}

//nolint:unused // it is called through postings, which the linter does not match with a generic type
func (b *buckets[T, V]) freeze() postings[T] {
	return &buckets[T, V]{index: b.index, byValue: b.byValue}
}

//nolint:unused // likewise
func (b *buckets[T, V]) reset() { b.byValue = table[V, bucket[T]]{} }
