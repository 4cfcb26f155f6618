package store

import (
	"iter"

	"github.com/google/btree"

	"github.com/kubestream/kubestream/stream"
)

// A Snapshot is a settled view. It never changes, so it needs no lock and may be
// kept. Its objects are shared: do not change them.
type Snapshot[T any] struct {
	objects *btree.BTreeG[*entry[T]]
	origins *btree.BTreeG[position]
	indexes []frozenIndex[T]
	health  stream.Health
	changes int   // applied since the start; equal counts mean equal objects
	ended   error // set on the last snapshot

	lastHealth stream.Health // likewise: the health just before the end
}

type entry[T any] struct {
	key    stream.Key
	uid    string
	object T
}

// A position is how far one origin has come.
type position struct {
	origin, cursor string
	live           bool // it has synced, and has not gone stale since
}

func newObjects[T any]() *btree.BTreeG[*entry[T]] {
	return btree.NewG(degree, func(a, b *entry[T]) bool { return a.key.Compare(b.key) < 0 })
}

func newOrigins() *btree.BTreeG[position] {
	return btree.NewG(degree, func(a, b position) bool { return a.origin < b.origin })
}

// Get returns the object with this key, if there is one.
func (s *Snapshot[T]) Get(key stream.Key) (object T, ok bool) {
	if e, ok := s.objects.Get(&entry[T]{key: key}); ok {
		return e.object, true
	}
	return object, false
}

// UID returns the UID of the object with this key, or "" if there is none.
func (s *Snapshot[T]) UID(key stream.Key) string {
	if e, ok := s.objects.Get(&entry[T]{key: key}); ok {
		return e.uid
	}
	return ""
}

// All yields every object, in the order of the keys.
func (s *Snapshot[T]) All() iter.Seq2[stream.Key, T] {
	return func(yield func(stream.Key, T) bool) {
		s.objects.Ascend(func(e *entry[T]) bool { return yield(e.key, e.object) })
	}
}

// Len returns the number of objects.
func (s *Snapshot[T]) Len() int { return s.objects.Len() }

// Cursor returns the moment that the view shows for an origin. Without a merge, the origin is "".
func (s *Snapshot[T]) Cursor(origin string) string {
	at, _ := s.origins.Get(position{origin: origin})
	return at.cursor
}

// Health says whether the view was complete, and following the server, when the snapshot was made.
func (s *Snapshot[T]) Health() stream.Health { return s.health }
