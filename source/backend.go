// Package source defines what a stream needs of a server, the [Backend], and
// holds the List/Watch stage that drives one.
//
// The stage follows the server until a list or a watch fails. Package backoff chooses what
// to do then. Together they produce a [Feed]: what the server said, before anything has been
// compared. Package dedup turns the feed into events.
package source

import (
	"context"
	"time"
)

// A Backend lists and watches one collection of objects. Its methods may be called
// concurrently, and must return promptly once their context ends. Failures that
// call for more than a quick retry are reported as an [*Error].
//
// All that a stream and a backend tell each other is in the requests. So a wrapper
// that passes its requests on loses nothing.
type Backend[T any] interface {
	// List calls visit with a Put for each object, and stops if visit fails. Unless the
	// request names a cursor, it must give the present state, never an older one.
	List(ctx context.Context, req ListRequest, visit func(Item[T]) error) (Page, error)

	// Watch returns once a watch of all that happens after req.Cursor is open.
	Watch(ctx context.Context, req WatchRequest) (Watcher[T], error)
}

// A ListRequest asks for all the objects. The zero request asks for them as they are now.
type ListRequest struct {
	// Run is the stream that asks. It is nil if the request does not come from a stream.
	Run *Run

	// Cursor, if set, asks for the state at exactly that moment. Only audits do. A
	// backend that cannot give it returns an Expired error.
	Cursor string

	// Uncached asks the backend to read the server's store itself, past any cache in front of it.
	// Audits do, and so does a stream whose view an audit has found wrong.
	Uncached bool

	// Unshared asks for objects that share no memory with any other, so that they may be edited.
	Unshared bool
}

// A Page is the result of a whole list, however many requests the backend has made for it.
type Page struct {
	// Cursor is the moment that the list shows. If it is empty, a watch cannot be
	// resumed, and every reconnection lists again.
	Cursor string
}

// A WatchRequest asks for a watch.
type WatchRequest struct {
	// Run is the stream that asks. It is nil if the request does not come from a stream.
	Run *Run

	// Cursor is where the watch starts.
	Cursor string

	// Timeout is how the stream tells a quiet server from a lost one: a watch must
	// end with io.EOF after this long, or else yield Progress at least this often.
	Timeout time.Duration

	// Lifetime, if set, takes the place of Timeout for a backend with the ability Overlap. Others ignore it.
	Lifetime time.Duration

	// Unshared is as in [ListRequest].
	Unshared bool
}

// A Watcher is an open watch. It is used by one goroutine at a time.
type Watcher[T any] interface {
	// Next waits for the next Put, Delete or Progress. It returns io.EOF if the
	// server ended the watch in good order, and an error once the context has ended.
	Next() (Item[T], error)

	// Close releases the watch. It is called once, and never during Next.
	Close()
}

// A Describer says what it lists, for logs, errors and checkpoints.
type Describer interface {
	Describe() Description
}

// A Description identifies a backend's collection. It holds no secrets.
type Description struct {
	// Name is for people, as in "pods in prod".
	Name string

	// Server and Query say where the objects come from, and all that decides which they are and
	// what their states hold. A checkpoint resumes only if both are set and neither has changed.
	Server, Query string

	// Fingerprints tell apart servers that have the same address. A server may have several,
	// in a fixed order, while it changes from one to the next. If they have changed, a checkpoint lists.
	Fingerprints []string

	// Secret is true if the objects are Secrets. A checkpoint saves their states only if it is told to.
	Secret bool
}
