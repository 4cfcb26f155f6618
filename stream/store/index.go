package store

import (
	"hash/maphash"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/kubestream/kubestream/stream"
)

// An Index finds the objects of a store by values of type V, such as their node or their owner.
type Index[T any, V comparable] struct {
	values  func(T) []V
	seed    maphash.Seed
	slot    int
	working *btree.BTreeG[posting[T]]
}

// postings are ordered by the hash of their value, since V need not have an order.
type posting[T any] struct {
	hash  uint64
	entry *entry[T]
}

type indexer[T any] interface {
	replace(before, after *entry[T])
	freeze() frozenIndex[T]
}

// A frozenIndex is an index as of one snapshot.
type frozenIndex[T any] struct {
	owner    indexer[T]
	postings *btree.BTreeG[posting[T]]
}

// NewIndex adds an index to s, which may be running. Values gives the values that an
// object is to be found under, and must always give the same for the same state.
func NewIndex[T any, V comparable](s *Store[T], values func(T) []V) *Index[T, V] {
	index := &Index[T, V]{values: values, seed: maphash.MakeSeed()}
	index.working = btree.NewG(degree, func(a, b posting[T]) bool {
		if a.hash != b.hash {
			return a.hash < b.hash
		}
		return b.entry != nil && (a.entry == nil || a.entry.key.Compare(b.entry.key) < 0)
	})
	s.update(func(*Snapshot[T]) {
		s.objects.Ascend(func(e *entry[T]) bool {
			index.replace(nil, e)
			return true
		})
		index.slot = len(s.indexes)
		s.indexes = append(s.indexes, index)
	})
	return index
}

// Lookup yields the objects of a snapshot that have this value, in the order of their keys.
func (x *Index[T, V]) Lookup(in *Snapshot[T], value V) iter.Seq2[stream.Key, T] {
	return func(yield func(stream.Key, T) bool) {
		// The check tells apart values with the same hash.
		visit := func(e *entry[T]) bool {
			return !slices.Contains(x.values(e.object), value) || yield(e.key, e.object)
		}
		if x.slot >= len(in.indexes) || in.indexes[x.slot].owner != x {
			in.objects.Ascend(visit) // the snapshot is older than the index
			return
		}
		hash := maphash.Comparable(x.seed, value)
		in.indexes[x.slot].postings.AscendGreaterOrEqual(posting[T]{hash: hash}, func(p posting[T]) bool {
			return p.hash == hash && visit(p.entry)
		})
	}
}

func (x *Index[T, V]) replace(before, after *entry[T]) {
	if before != nil {
		for _, value := range x.values(before.object) {
			x.working.Delete(posting[T]{maphash.Comparable(x.seed, value), before})
		}
	}
	if after != nil {
		for _, value := range x.values(after.object) {
			x.working.ReplaceOrInsert(posting[T]{maphash.Comparable(x.seed, value), after})
		}
	}
}

//nolint:unused // it is called through indexer, which the linter does not match with a generic type
func (x *Index[T, V]) freeze() frozenIndex[T] { return frozenIndex[T]{x, x.working.Clone()} }
