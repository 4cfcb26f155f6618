package derive

import (
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// An Index finds the objects of an input by values of type V, such as their node or their owner.
type Index[T any, V comparable] struct {
	input  *Input[T]
	values func(stream.Key, T) []V
	number uint64
}

// NewIndex makes an index of in. The function returns the values that an object is
// to be found under. It must always return the same values for the same object.
func NewIndex[T any, V comparable](in *Input[T], values func(key stream.Key, object T) []V) *Index[T, V] {
	pipe.NotNil("derive.NewIndex", in == nil || values == nil)
	return &Index[T, V]{input: in, values: values, number: lastNumber.Add(1)}
}

// Lookup yields the objects that have this value, in the order of their keys. Use the
// sequence only during the call. If the input has not listed yet, the sequence is empty
// and the result of the call is discarded.
func (x *Index[T, V]) Lookup(c *Context, value V) iter.Seq2[stream.Key, T] {
	return x.lookup(c, value).all
}

func (x *Index[T, V]) lookup(c *Context, value V) *bucket[T, V] {
	if !c.mayRead(x.number) {
		return nil
	}
	return x.in(c.inputs.read(x.input).(*inputState[T])).read(c, value)
}

// in returns the state of x for the state of its input, and builds it if this is its first use.
func (x *Index[T, V]) in(state *inputState[T]) *buckets[T, V] {
	if known, ok := state.indexes[x]; ok {
		return known.(*buckets[T, V])
	}
	b := &buckets[T, V]{
		input: x.input, state: state, values: x.values, byValue: map[V]*bucket[T, V]{},
		spareNodes: btree.NewFreeListG[*row[T]](btree.DefaultFreeListSize),
	}
	state.indexes[x] = b
	state.observe(b.update)
	return b
}

// buckets is the state of an Index in one run.
type buckets[T any, V comparable] struct {
	input      *Input[T]
	state      *inputState[T]
	values     func(stream.Key, T) []V
	byValue    map[V]*bucket[T, V]
	spareNodes *btree.FreeListG[*row[T]]
	announce   []func(V) // see onNewValue
}

// A bucket exists while some object has its value, or while some call has looked that up.
type bucket[T any, V comparable] struct {
	topic
	index   *buckets[T, V]
	value   V
	objects *btree.BTreeG[*row[T]]
}

const treeDegree = 16

func byKey[T any](a, b *row[T]) bool { return a.key.Compare(b.key) < 0 }

func (x *buckets[T, V]) bucket(value V) *bucket[T, V] {
	b := x.byValue[value]
	if b == nil {
		b = &bucket[T, V]{index: x, value: value, objects: btree.NewWithFreeListG(treeDegree, byKey[T], x.spareNodes)}
		b.owner = b
		x.byValue[value] = b
	}
	return b
}

// read returns nil if the call is held back.
func (x *buckets[T, V]) read(c *Context, value V) *bucket[T, V] {
	// Any member of a merge may have objects with this value. The call goes on without those that have not listed,
	// and the health says so. Only a result whose own member is missing would be of no use.
	c.inputs.pool(x.input)
	switch state := x.state; {
	case !state.listed:
		c.holdFor(&state.listing)
		return nil
	case !state.last.Synced && !state.last.For(c.subject).Usable():
		c.holdForMember(&state.listing)
		return nil
	}
	b := x.bucket(value)
	c.read(&b.topic)
	return b
}

// onNewValue calls announce with each value that has objects now, and later with each that gets its first.
func (x *buckets[T, V]) onNewValue(announce func(V)) {
	for value, b := range x.byValue {
		if !b.empty() {
			announce(value)
		}
	}
	x.announce = append(x.announce, announce)
}

func (x *buckets[T, V]) update(ev *stream.Event[T], r *row[T]) {
	if r == nil {
		return
	}
	var before, after []V
	if r.present {
		before = x.values(r.key, r.object)
	}
	if ev.Type != stream.Deleted {
		after = x.values(r.key, ev.Object)
	}
	moved := !slices.Equal(before, after)
	for _, value := range before {
		b := x.bucket(value)
		b.wake()
		if moved {
			b.objects.Delete(r)
			x.state.run.releaseLater(&b.topic)
		}
	}
	if !moved {
		return
	}
	for _, value := range after {
		b := x.bucket(value)
		if b.empty() {
			for _, announce := range x.announce {
				announce(value)
			}
		}
		b.objects.ReplaceOrInsert(r)
		b.wake()
	}
}

func (b *bucket[T, V]) empty() bool { return b == nil || b.objects.Len() == 0 }

func (b *bucket[T, V]) all(yield func(stream.Key, T) bool) {
	if !b.empty() {
		b.objects.Ascend(func(r *row[T]) bool { return yield(r.key, r.object) })
	}
}

func (b *bucket[T, V]) release() {
	if b.empty() && b.unread() {
		delete(b.index.byValue, b.value)
	}
}
