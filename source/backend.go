// Package source defines what a stream needs of a server, the [Backend], and
// holds the List/Watch stage that drives one.
//
// The stage produces a [Feed]: what the server said, before anything has been
// compared. Package backoff keeps it running, and package dedup turns it into events.
package source

import (
	"context"
	"time"
)

// A Backend lists and watches one collection of objects. Its methods may be called
// concurrently, and must return promptly once their context ends. Failures that
// call for more than a quick retry are reported as an [*Error].
//
// A backend may also be a [StreamLister], an [Orderer], a [Describer] or a [Disconnecter].
// A wrapper that forwards these methods returns errors.ErrUnsupported if the wrapped backend lacks one.
type Backend[T any] interface {
	// List calls visit with a Put for each object of one page, and stops if visit fails.
	// Unless the request names a cursor, it must give the present state, never a cached one.
	List(ctx context.Context, req ListRequest, visit func(Item[T]) error) (Page, error)

	// Watch returns once a watch of all that happens after req.Cursor is open.
	Watch(ctx context.Context, req WatchRequest) (Watcher[T], error)
}

// A ListRequest asks for one page. The zero request asks for everything, as it is now.
type ListRequest struct {
	// Cursor, if set, asks for the state at exactly that moment. Only audits do. A
	// backend that cannot give it returns an Expired error.
	Cursor string

	// Limit is the number of objects wanted, or 0 for all. A backend may ignore it.
	Limit int

	// Continue is the token from the page before.
	Continue string
}

// A Page ends one call of List.
type Page struct {
	// Cursor is the moment that the list shows. If it is empty, a watch cannot be
	// resumed, and every reconnection lists again.
	Cursor string

	// Continue asks for the next page. It is empty on the last.
	Continue string
}

// A WatchRequest asks for a watch.
type WatchRequest struct {
	// Cursor is where the watch starts.
	Cursor string

	// Timeout is how the stream tells a quiet server from a lost one: a watch must
	// end with io.EOF after this long, or else yield Progress at least this often.
	Timeout time.Duration
}

// A Watcher is an open watch. It is used by one goroutine at a time.
type Watcher[T any] interface {
	// Next waits for the next Put, Delete or Progress. It returns io.EOF if the
	// server ended the watch in good order, and an error once the context has ended.
	Next() (Item[T], error)

	// Close releases the watch. It is called once, and never during Next.
	Close()
}

// A StreamLister can list and watch in one request.
type StreamLister[T any] interface {
	// StreamList opens a watch that starts with a Put for every object, and a ListEnd
	// with their cursor. An error that matches errors.ErrUnsupported, from it or from
	// the watcher, makes the stream use List from then on.
	StreamList(ctx context.Context, req WatchRequest) (Watcher[T], error)
}

// An Orderer can order cursors. That lets a stream notice a server that has gone back in time,
// or that keeps a watch open after it has lost its store.
type Orderer interface {
	// Head returns the server's present cursor, by the cheapest read that reaches its store.
	// A stream calls it before each resume, and every two minutes while nothing changes.
	Head(ctx context.Context) (string, error)

	// Compare returns a negative number, zero or a positive number as a is before,
	// at or after b, and an error if they cannot be ordered.
	Compare(a, b string) (int, error)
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
}

// A Disconnecter keeps connections between requests.
type Disconnecter interface {
	// Disconnect releases the present connections. They close as soon as no request and no
	// other backend uses them. A stream calls it at its end, and after a failure that a new
	// connection might mend. The backend stays usable.
	Disconnect()
}
