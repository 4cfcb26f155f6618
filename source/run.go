package source

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/kubestream/kubestream/internal/silence"
)

// A Run is what a stream lends to each of its requests. It is the same for all the requests of
// one run of a pipeline, so a backend may use it as the key for what it remembers between them.
// A backend may also ignore it. The zero Run is ready for use, and the methods of a nil Run do nothing.
type Run struct {
	// Options are the stream's, with the defaults filled in.
	Options

	// Synced is true once the stream has synced. Before that, a refusal may end the stream.
	Synced bool

	silence   *silence.Timer
	provedAt  time.Time // when the server last showed that it has its store
	abilities Abilities
	cleanups  []func()
}

// Alive says that bytes have arrived, which keeps a slow response from counting as a stall.
// It may be called from any goroutine.
func (r *Run) Alive() {
	if r != nil && r.silence != nil {
		r.silence.Heard()
	}
}

// Use tells the stream what the backend can do. Call it from List and from Watch. It adds to
// what earlier calls have declared, so a wrapper can set one ability and lose no other.
func (r *Run) Use(abilities Abilities) {
	if r == nil {
		return
	}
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
	return r.abilities
}

// AtEnd makes the stream call cleanup when the run ends. Call it from List or from Watch, once for each Run.
func (r *Run) AtEnd(cleanup func()) {
	if r != nil {
		r.cleanups = append(r.cleanups, cleanup)
	}
}

// End ends the run. The stream calls it, and so must a test that has made a Run of its own.
func (r *Run) End() {
	if r == nil {
		return
	}
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	r.cleanups, r.abilities = nil, Abilities{}
}

// Abilities are what a backend can do beyond listing and watching. Any of them may be left out.
// A stream calls them one at a time, and never during List, Watch or a watcher's Next.
type Abilities struct {
	// Name is the collection's name in errors, as in "pods in prod".
	Name string

	// Compare returns a negative number, zero or a positive number as the cursor a is before,
	// at or after b. It returns an error if they cannot be ordered.
	Compare func(a, b string) (int, error)

	// Head returns the server's present cursor, by the cheapest read that reaches its store, or "" if the server
	// will not tell. The stream has the given cursor, and is about to resume. Head needs Compare. With
	// both, a stream knows when it has caught up, and notices a server that has gone back in time.
	Head func(ctx context.Context, cursor string) (string, error)

	// Lags reports whether the open watch comes from a replica or a cache that has not reached the head.
	// Its silence then does not show that the stream has caught up. The default is that it never lags.
	Lags func(ctx context.Context, head string) (bool, error)

	// Prove checks that the server of the open watch still has its store, and that the store has
	// not gone back to before the cursor. It returns the time at which that was so. It may answer with
	// a proof that it got at or after since. If it cannot check just now, it returns the zero time,
	// and is asked again at the end of the watch. The default is to call Head.
	Prove func(ctx context.Context, cursor string, since time.Time) (time.Time, error)

	// Failed is called after each failure, so that the backend can leave a bad connection.
	Failed func(error)
}

// before reports whether the cursor a is known to be older than b.
func (r *Run) before(a, b string) bool {
	if r.abilities.Compare == nil || a == "" || b == "" {
		return false
	}
	order, err := r.abilities.Compare(a, b)
	return err == nil && order < 0
}

// reached reports whether the cursor is known to be at or after the head.
func (r *Run) reached(cursor, head string) bool {
	return head != "" && (cursor == head || r.before(head, cursor))
}
