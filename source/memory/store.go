// Package memory is a backend that lives in the process, for tests and for feeding
// a pipeline by hand. It has versions, UIDs and a history as a server does, needs
// no network, and works inside a testing/synctest bubble.
package memory

import (
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/kubestream/kubestream/source"
)

// historyLimit is how many writes a watch may lag before its cursor expires.
const historyLimit = 10_000

// A Store is a collection of objects. The zero Store is empty and ready to use, and
// is safe for concurrent use. It keeps the values that it is given, so do not change them.
type Store[T any] struct {
	mu      sync.Mutex
	objects map[key]*object[T]
	history []write[T] // the last writes; the newest has the present version
	writes  int
	failure error
	cuts    int           // how often the open watches have been cut
	cutBy   error         // why, the last time
	changed chan struct{} // closed at the next write or cut
}

type key struct{ namespace, name string }

type object[T any] struct {
	uid   string
	value T
}

type write[T any] struct {
	key           key
	before, after *object[T]
}

// Put creates or updates an object, and returns the cursor of that write. An object
// that is created gets a new UID. The namespace may be empty.
func (s *Store[T]) Put(namespace, name string, value T) (cursor string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := key{namespace, name}
	after := &object[T]{uid: "uid-" + strconv.Itoa(s.version()+1), value: value}
	if before := s.objects[k]; before != nil {
		after.uid = before.uid
	}
	return s.write(k, after)
}

// Delete removes an object, if there is one, and returns the cursor after that.
func (s *Store[T]) Delete(namespace, name string) (cursor string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := key{namespace, name}
	if s.objects[k] == nil {
		return strconv.Itoa(s.version())
	}
	return s.write(k, nil)
}

// Fail cuts the open watches and makes every request fail with err, until it is
// called with nil. Writes go on meanwhile. Pass a [*source.Error] to choose the class.
func (s *Store[T]) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure = err; err != nil {
		s.cuts++
		s.cutBy = err
		s.wake()
	}
}

// Compact forgets the history, so that every cursor but the present one expires.
func (s *Store[T]) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history = nil
}

// version starts at 1, as in Kubernetes, where 0 has another meaning.
func (s *Store[T]) version() int { return s.writes + 1 }

func (s *Store[T]) write(k key, after *object[T]) (cursor string) {
	if len(s.history) == 2*historyLimit {
		s.history = slices.Clone(s.history[historyLimit:])
	}
	s.history = append(s.history, write[T]{k, s.objects[k], after})
	s.writes++
	if s.objects == nil {
		s.objects = map[key]*object[T]{}
	}
	set(s.objects, k, after)
	s.wake()
	return strconv.Itoa(s.version())
}

func set[T any](objects map[key]*object[T], k key, o *object[T]) {
	if o == nil {
		delete(objects, k)
	} else {
		objects[k] = o
	}
}

func (s *Store[T]) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// since returns the writes after a version.
func (s *Store[T]) since(version int) ([]write[T], error) {
	behind := s.version() - version
	if behind < 0 || behind > len(s.history) {
		return nil, &source.Error{Class: source.Expired, Err: errors.New("the cursor is not in the store's history")}
	}
	return s.history[len(s.history)-behind:], nil
}
