package store

import (
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// mostInSlice is about the most pods that a node runs.
const mostInSlice = 128

// A bucket has the objects with one value of an index, in the order of their keys. Most
// buckets are small, and a slice is cheapest for those. A large one moves to a tree.
type bucket[T any] struct {
	few  []*entry[T]
	many tree[*entry[T]]
}

// add adds e, in place of any entry with the same key.
func (b *bucket[T]) add(now epoch, e *entry[T]) {
	if len(b.few) == mostInSlice {
		b.many = newEntryTree[T](now)
		for _, moved := range b.few {
			b.many.ReplaceOrInsert(moved)
		}
		b.few = nil
	}
	if b.many.BTreeG != nil {
		b.many.edit(now).ReplaceOrInsert(e)
	} else if i, found := b.search(e.key); found {
		b.few[i] = e
	} else {
		b.few = slices.Insert(b.few, i, e)
	}
}

// remove removes the entry with the key of e, if there is one, and returns how many are left.
func (b *bucket[T]) remove(now epoch, e *entry[T]) int {
	if b.many.BTreeG != nil {
		b.many.edit(now).Delete(e)
		return b.many.Len()
	}
	if i, found := b.search(e.key); found {
		b.few = slices.Delete(b.few, i, i+1)
	}
	return len(b.few)
}

func (b *bucket[T]) search(key stream.Key) (place int, found bool) {
	// A list comes in the order of its keys, so each of its objects goes last.
	if n := len(b.few); n == 0 || b.few[n-1].key.Compare(key) < 0 {
		return n, false
	}
	return slices.BinarySearchFunc(b.few, key, func(e *entry[T], key stream.Key) int { return e.key.Compare(key) })
}

func (b *bucket[T]) each(yield func(stream.Key, T) bool) {
	if b.many.BTreeG != nil {
		b.many.Ascend(func(e *entry[T]) bool { return yield(e.key, e.value.object) })
	}
	for _, e := range b.few {
		if !yield(e.key, e.value.object) {
			return
		}
	}
}
