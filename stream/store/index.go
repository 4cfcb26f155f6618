package store

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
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
	pipe.NotNil("store.NewIndex", s == nil || values == nil)
	return NewKeyedIndex(s, func(_ stream.Key, object T) []V { return values(object) })
}

// NewKeyedIndex is [NewIndex] for a function that also needs the object's key. That is
// so whenever a value names another object, since the name is only unique within a
// namespace and an origin:
//
//	func(key stream.Key, p Pod) []stream.Key { return []stream.Key{key.WithName(p.Owner)} }
func NewKeyedIndex[T any, V comparable](s *Store[T], values func(stream.Key, T) []V) *Index[T, V] {
	pipe.NotNil("store.NewKeyedIndex", values == nil)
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
	if !s.inBatch {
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
	if found, _ := all.byValue.find(maphash.Comparable(seed, value), value); found != nil {
		found.value.each(yield)
	}
}

// indexContents are the contents of one index in one view, whatever the type of its values.
type indexContents[T any] interface {
	// prepare works out the values of an object before and after a change. Either state may be nil.
	prepare(key stream.Key, before, after *T)

	// apply makes the prepared change. If fresh is true, e replaces the entry that had its key.
	apply(now epoch, e *entry[T], fresh bool)

	freeze() indexContents[T]
	reset()
}

// buckets are the indexContents for values of the type V.
type buckets[T any, V comparable] struct {
	index         *Index[T, V]
	byValue       hashTable[V, bucket[T]]
	before, after []V // of the prepared change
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
			if isFindable(value) {
				b.remove(now, value, e)
			}
		}
	case !fresh:
		return // the buckets point to e already
	}
	for _, value := range b.after {
		if isFindable(value) {
			b.edit(now, value).add(now, e)
		}
	}
}

func (b *buckets[T, V]) remove(now epoch, value V, e *entry[T]) {
	left := b.edit(now, value).remove(now, e)
	if left == 0 {
		b.byValue.delete(now, maphash.Comparable(seed, value), value)
	}
}

// isFindable is false for NaN, which could be neither looked up nor removed.
func isFindable[V comparable](value V) bool {
	same := value
	return value == same
}

// edit returns the bucket of a value, for the caller to change.
func (b *buckets[T, V]) edit(now epoch, value V) *bucket[T] {
	found, fresh := b.byValue.edit(now, maphash.Comparable(seed, value), value)
	if fresh {
		found.value.few = slices.Clone(found.value.few)
	}
	return &found.value
}

//nolint:unused // it is called through indexContents, which the linter does not match with a generic type
func (b *buckets[T, V]) freeze() indexContents[T] {
	return &buckets[T, V]{index: b.index, byValue: b.byValue}
}

//nolint:unused // likewise
func (b *buckets[T, V]) reset() { b.byValue = hashTable[V, bucket[T]]{} }
