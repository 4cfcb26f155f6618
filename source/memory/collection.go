// Package memory is a backend that lives in the process, for tests and for feeding
// a pipeline by hand. It has versions, UIDs and a history as a server does, needs
// no network, and works inside a testing/synctest bubble.
package memory

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/kubestream/kubestream/source"
)

// historyLimit is how many writes a watch may lag before its cursor expires.
const historyLimit = 10_000

// A Collection holds objects. The zero Collection is empty and ready to use, and
// is safe for concurrent use. It keeps the values that it is given, so do not change them.
type Collection[T any] struct {
	mu      sync.Mutex
	objects map[key]*object[T]
	history []write[T] // the last writes; the newest has the present version
	writes  int
	failure error
	cuts    int           // how often the open watches have been cut
	cutBy   error         // why, the last time
	changed chan struct{} // closed at the next write or cut
	loaded  chan struct{} // closed when the first objects are in; nil unless Loading was called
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
func (c *Collection[T]) Put(namespace, name string, value T) (cursor string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := key{namespace, name}
	after := &object[T]{uid: "uid-" + strconv.Itoa(c.version()+1), value: value}
	if before := c.objects[k]; before != nil {
		after.uid = before.uid
	}
	return c.write(k, after)
}

// Delete removes an object, if there is one, and returns the cursor after that.
func (c *Collection[T]) Delete(namespace, name string) (cursor string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := key{namespace, name}
	if c.objects[k] == nil {
		return strconv.Itoa(c.version())
	}
	return c.write(k, nil)
}

// Loading says that the collection does not have its first objects yet. No stream of it syncs until done is
// called. Call Loading before the stream starts if the objects come from somewhere slow. Otherwise the empty
// collection is a true view: as the member list of a merge, it would make a checkpoint withdraw every saved member.
func (c *Collection[T]) Loading() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	loaded := make(chan struct{})
	c.loaded = loaded
	return sync.OnceFunc(func() { close(loaded) })
}

// awaitLoaded returns once the latest [Collection.Loading] is done, or when ctx ends.
func (c *Collection[T]) awaitLoaded(ctx context.Context) {
	c.mu.Lock()
	loaded := c.loaded
	c.mu.Unlock()
	if loaded != nil {
		select {
		case <-loaded:
		case <-ctx.Done():
		}
	}
}

// Fail cuts the open watches and makes every request fail with err, until it is
// called with nil. Writes go on meanwhile. Pass a [*source.Error] to choose the class.
func (c *Collection[T]) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	if err != nil {
		c.cuts++
		c.cutBy = err
		c.wake()
	}
}

// Compact forgets the history, so that every cursor but the present one expires.
func (c *Collection[T]) Compact() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history = nil
}

// version starts at 1, as in Kubernetes, where 0 has another meaning.
func (c *Collection[T]) version() int { return c.writes + 1 }

func (c *Collection[T]) write(k key, after *object[T]) (cursor string) {
	if len(c.history) == 2*historyLimit {
		c.history = slices.Clone(c.history[historyLimit:])
	}
	c.history = append(c.history, write[T]{k, c.objects[k], after})
	c.writes++
	if c.objects == nil {
		c.objects = map[key]*object[T]{}
	}
	set(c.objects, k, after)
	c.wake()
	return strconv.Itoa(c.version())
}

func set[T any](objects map[key]*object[T], k key, o *object[T]) {
	if o == nil {
		delete(objects, k)
	} else {
		objects[k] = o
	}
}

func (c *Collection[T]) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// since returns the writes after a version.
func (c *Collection[T]) since(version int) ([]write[T], error) {
	behind := c.version() - version
	if behind < 0 || behind > len(c.history) {
		return nil, &source.Error{Class: source.Expired, Err: errors.New("the cursor is not in the collection's history")}
	}
	return c.history[len(c.history)-behind:], nil
}
