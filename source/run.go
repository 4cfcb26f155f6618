package source

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"
)

// A Run is how a backend talks to the stream that calls it. All the requests of one run of a
// pipeline carry the same Run, so a backend may use it as the key for what it remembers between them.
// A backend may also ignore it. The zero Run is ready for use, and the methods of a nil Run do nothing.
// They are safe for concurrent use.
type Run struct {
	// Options are the stream's, with the defaults filled in.
	Options

	// Synced is true once the stream has synced. Before that, a refusal may end the stream.
	Synced bool

	// OnAlive is what [Run.Alive] calls. The stream sets it.
	OnAlive func()

	mu        sync.Mutex
	abilities Abilities
	cleanups  []func()
}

// Alive says that bytes have arrived, which keeps a slow response from counting as a stall.
func (r *Run) Alive() {
	if r != nil && r.OnAlive != nil {
		r.OnAlive()
	}
}

// Use tells the stream what the backend can do. Call it from List and from Watch. It adds to
// what earlier calls have declared, so a wrapper can set one ability and lose no other.
func (r *Run) Use(abilities Abilities) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	known := reflect.ValueOf(&r.abilities).Elem()
	for field, value := range reflect.ValueOf(abilities).Fields() {
		if !value.IsZero() {
			known.FieldByIndex(field.Index).Set(value)
		}
	}
}

// Abilities returns what has been given to [Run.Use].
func (r *Run) Abilities() Abilities {
	if r == nil {
		return Abilities{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.abilities
}

// AtEnd makes the stream call cleanup when the run ends. Call it from List or from Watch, once for each Run.
func (r *Run) AtEnd(cleanup func()) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, cleanup)
}

// End ends the run. The stream calls it, and so must a test that has made a Run of its own.
func (r *Run) End() {
	if r == nil {
		return
	}
	r.mu.Lock()
	cleanups := r.cleanups
	r.cleanups, r.abilities = nil, Abilities{}
	r.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

// Abilities are what a backend can do beyond listing and watching. Any of them may be left out.
// A stream calls Head, Lags and Prove one at a time and never during List, but it does not interrupt its watch for them.
type Abilities struct {
	// Name is the collection's name in errors, as in "pods in prod".
	Name string

	// Compare returns a negative number, zero or a positive number as the cursor a is before,
	// at or after b. It returns an error if they cannot be ordered.
	Compare func(a, b string) (int, error)

	// Head returns the server's present cursor, by the cheapest read that reaches its store, or "" if the server
	// will not tell. Its argument is the stream's own cursor, which it may ignore. If Compare is set too,
	// a stream knows when it has caught up, and notices a server that has gone back in time.
	Head func(ctx context.Context, cursor string) (string, error)

	// Lags reports whether the open watch comes from a replica or a cache that has not reached the head.
	// Its silence then does not show that the stream has caught up. The default is that it never lags.
	Lags func(ctx context.Context, head string) (bool, error)

	// Prove checks that the server of the open watch still has its store, and that the store has
	// not gone back to before the cursor. It returns the time at which that was so. It may answer with
	// a proof that it got at or after since. If it cannot check just now, it returns the zero time,
	// and is asked again soon. If it needs a new watch, it returns [ErrRenew]. The default is to call Head.
	Prove func(ctx context.Context, cursor string, since time.Time) (time.Time, error)

	// Failed is called after each failure, so that the backend can send later requests over another connection.
	// A watch may still be open then. Leave it alone.
	Failed func(error)

	// Overlap says that a watch lasts for [WatchRequest.Lifetime], and that several may be open at once. It needs
	// Compare, and a cursor of its own for each change. The stream then keeps a watch that works until its
	// successor is open, and tests a silent one with a short watch beside it.
	Overlap bool

	// Buffered reports whether a proxy may be holding changes back until the watch ends.
	// With Overlap, the stream then fetches them with short watches.
	Buffered func() bool
}
