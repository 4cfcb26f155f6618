package store

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"

	"github.com/kubestream/kubestream/stream"
)

// A Snapshot is the view of a store at one moment, between two batches. It never changes,
// so it needs no lock and may be kept. Its objects are shared: do not change them.
type Snapshot[T any] struct {
	objects hashTable[stream.Key, state[T]]
	ordered tree[*entry[T]]
	indexes []indexContents[T]
	skipped tree[skip]
	origins tree[originState]
	health  stream.Health

	changes int  // grows with each change of an object, of a skipped key or of the health
	merged  bool // some object has had an origin
	stopped bool // the run that delivered the objects has ended

	// These are set from the end of a run until the next one starts.
	ended      error
	lastHealth stream.Health // the health just before the end
}

type state[T any] struct {
	// name is a copy of the start of the key's name. It is beside the rest of the entry, so
	// comparing it avoids a cache miss, and those are most of a lookup's cost in a large store.
	name [48]byte

	uid    string
	object T
}

type entry[T any] = item[stream.Key, state[T]]

type skip struct {
	key    stream.Key
	reason error
}

// An originState is the cursor and the health of one origin.
type originState struct {
	origin, cursor string
	health         stream.Health
}

var seed = maphash.MakeSeed()

func hashOf(key stream.Key) uint64 {
	hash := maphash.String(seed, key.Name) + 3*maphash.String(seed, key.Namespace)
	if key.Origin != "" {
		hash += 5 * maphash.String(seed, key.Origin)
	}
	return hash
}

func newEntryTree[T any](now epoch) tree[*entry[T]] {
	return newTree(now, func(a, b *entry[T]) bool {
		if a.key.Namespace == b.key.Namespace && a.key.Origin == b.key.Origin {
			return a.key.Name < b.key.Name // the usual case, at a third of the cost
		}
		return a.key.Compare(b.key) < 0
	})
}

// find is objects.find, made faster for readers.
func (s *Snapshot[T]) find(key stream.Key) *entry[T] {
	hash := hashOf(key)
	e := s.objects.first(hash)
	if e == nil {
		return nil
	}
	if n := len(e.key.Name); n <= len(e.value.name) && string(e.value.name[:n]) == key.Name && e.key.Namespace == key.Namespace && e.key.Origin == key.Origin {
		return e
	}
	e, _ = s.objects.find(hash, key)
	return e
}

// locate is for a key that find has missed. It returns the key with the origin of the member that has the object.
func (s *Snapshot[T]) locate(key stream.Key) (stream.Key, error) {
	if !s.merged && key.Origin == "" {
		return key, nil
	}
	return s.health.Locate(key, func(k stream.Key) bool { return s.find(k) != nil || s.skipped.Has(skip{key: k}) })
}

// resolve is find for a key that may lack its origin.
func (s *Snapshot[T]) resolve(key stream.Key) *entry[T] {
	if e := s.find(key); e != nil || !s.merged && key.Origin == "" {
		return e
	}
	key, _ = s.locate(key) // an ambiguous key comes back as it is, and so finds nothing
	return s.find(key)
}

// The errors of [Snapshot.Find].
var (
	// ErrNotFound means that the object does not exist, or is outside what the stream watches.
	ErrNotFound = errors.New("not found")

	// ErrUnknown means that the view does not have the object, and cannot tell whether it exists.
	ErrUnknown = errors.New("unknown")
)

// Find returns the last known state of an object, or says why there is none. The error wraps
//
//   - [ErrNotFound] if the object does not exist;
//   - [ErrUnknown] and the reason, if the object cannot be decoded, or if the stream or the
//     member of a merge that would hold it is stale or has not listed;
//   - [stream.ErrAmbiguous] if the key lacks its origin, and several members have such an object.
func (s *Snapshot[T]) Find(key stream.Key) (object T, err error) {
	e := s.find(key)
	if e == nil && !s.skipped.Has(skip{key: key}) {
		key, err = s.locate(key)
		if err != nil {
			return object, err
		}
		e = s.find(key)
	}
	if e != nil {
		return e.value.object, nil
	}
	health := s.health
	if s.finished() {
		health = s.lastHealth
	}
	health = health.For(key)
	switch reason := cmp.Or(s.Skipped(key), health.Err); {
	case reason != nil:
		return object, fmt.Errorf("%s is %w: %w", key, ErrUnknown, reason)
	case !health.Synced:
		return object, fmt.Errorf("%s is %w: its first list has not arrived", key, ErrUnknown)
	}
	return object, ErrNotFound
}

// Get is [Snapshot.Find] without the reason. Use it only where an unknown object may be treated as an absent one.
func (s *Snapshot[T]) Get(key stream.Key) (object T, ok bool) {
	if e := s.resolve(key); e != nil {
		return e.value.object, true
	}
	return object, false
}

// UID returns the UID of the object with this key, or "" if there is none.
func (s *Snapshot[T]) UID(key stream.Key) string {
	if e := s.resolve(key); e != nil {
		return e.value.uid
	}
	return ""
}

// All yields every object, in the order of the keys.
func (s *Snapshot[T]) All() iter.Seq2[stream.Key, T] {
	return func(yield func(stream.Key, T) bool) {
		s.ordered.Ascend(func(e *entry[T]) bool { return yield(e.key, e.value.object) })
	}
}

// Len returns the number of objects.
func (s *Snapshot[T]) Len() int { return s.objects.len }

// Skipped returns the reason if the server has an object with this key whose present state
// could not be decoded, and nil otherwise. For such an object, [Snapshot.Get] returns the
// last good state if there was one, and nothing otherwise.
func (s *Snapshot[T]) Skipped(key stream.Key) error {
	found, ok := s.skipped.Get(skip{key: key})
	if !ok && s.skipped.Len() > 0 && s.find(key) == nil {
		key, _ = s.locate(key)
		found, _ = s.skipped.Get(skip{key: key})
	}
	return found.reason
}

// AllSkipped yields every key for which [Snapshot.Skipped] has a reason, in order, with that reason.
func (s *Snapshot[T]) AllSkipped() iter.Seq2[stream.Key, error] {
	return func(yield func(stream.Key, error) bool) {
		s.skipped.Ascend(func(found skip) bool { return yield(found.key, found.reason) })
	}
}

// Cursor returns the moment that the view shows for an origin. Without a merge, the origin is "".
func (s *Snapshot[T]) Cursor(origin string) string {
	at, _ := s.origins.Get(originState{origin: origin})
	return at.cursor
}

// Health says whether the whole view was complete, and following the server, when the snapshot was made.
func (s *Snapshot[T]) Health() stream.Health { return s.health }

// OriginHealth is [Snapshot.Health] for one input of a merge, such as the Origin of a key.
// An origin that has not reported yet, or that has left, is not Synced.
func (s *Snapshot[T]) OriginHealth(origin string) stream.Health {
	if member := s.health.Of(origin); origin != "" && (member.Synced || member.Err != nil) {
		return member
	}
	at, _ := s.origins.Get(originState{origin: origin})
	if s.stopped {
		at.health.Err = s.health.Err
	}
	return at.health
}

// Origins yields the names of the origins that have synced or have reported a failure, in
// order. The member list of a [stream.MergeEach] is among them, with the name "".
func (s *Snapshot[T]) Origins() iter.Seq[string] {
	return func(yield func(string) bool) {
		s.origins.Ascend(func(at originState) bool { return !at.health.Synced && at.health.Err == nil || yield(at.origin) })
	}
}
