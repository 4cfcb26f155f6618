package source

import (
	"context"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
)

var (
	// ErrDone is what the watcher of a finite backend returns at its end. The stream
	// delivers all that came before, and ends with no error.
	ErrDone = errors.New("no more input")

	// ErrRenew asks the stream to make the request again at once, because nothing is wrong with the
	// server. A watcher returns it to end at a time of its own choosing, and List to start again in
	// another way. Unlike io.EOF, it is no sign of life.
	ErrRenew = errors.New("the request has to be made again")

	// ErrStalled is in the error of a server that has been silent for the stall timeout.
	ErrStalled = errors.New("the server has been silent")

	// ErrRewound is in the error of a server whose store was restored to before the cursor.
	ErrRewound = errors.New("the server went back in time")
)

// An Error is a failure of a backend, with what the stream should do about it.
type Error struct {
	// Class chooses between a retry, a list and the end of the stream.
	Class Class

	// RetryAfter is the least time to wait, if the server named one.
	RetryAfter time.Duration

	// Overloaded says that each retry is costly, as when the server asks for fewer requests.
	// Retries then start slowly, and the stream does not list in place of a resume. RetryAfter implies it.
	Overloaded bool

	// Unconfirmed marks a refusal that may come from a server that is still starting.
	// It ends a new stream only once it has lasted for a few seconds. With [ErrRewound], it
	// marks a store that may be behind only for a moment, and the stream checks once more.
	Unconfirmed bool

	// Verb names the request that failed, if that is not "list" for List or "watch" for Watch.
	Verb string

	// Err is the failure itself.
	Err error
}

// Error returns the text of e.Err.
func (e *Error) Error() string {
	if e.Err == nil {
		return "backend failure"
	}
	return e.Err.Error()
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// Is lets the stages that run a failed pipeline again see that a Fatal error is a mistake in the program.
func (e *Error) Is(target error) bool { return e.Class == Fatal && target == pipe.ErrMistake }

// A Class sorts failures by their remedy.
type Class uint8

// The classes of failure.
const (
	// Lost means that the server did not answer, or stopped. Trying costs it
	// nothing, so retries are frequent. Any error but an [*Error] is of this class.
	Lost Class = iota
	// Busy means that the server answered but could not serve. Retries slow down to one a minute.
	Busy
	// Expired means that the server cannot go on from the cursor. The stream lists again.
	Expired
	// Refused means that retrying will not help until someone acts, as with missing
	// rights. It ends a stream that has not synced yet; later it is retried like Busy.
	Refused
	// Fatal means that nothing will ever help. It ends the stream.
	Fatal
)

// ClassOf returns the class of the first [*Error] in err's chain, or Lost.
func ClassOf(err error) Class {
	if classed, ok := errors.AsType[*Error](err); ok {
		return classed.Class
	}
	return Lost
}

// Invalid returns a backend whose every request fails with err, as Fatal. With it a
// constructor can report a wrong argument and still have only one result.
func Invalid[T any](err error) Backend[T] { return invalid[T]{&Error{Class: Fatal, Err: err}} }

type invalid[T any] struct{ err error }

func (b invalid[T]) List(context.Context, ListRequest, func(Item[T]) error) (Page, error) {
	return Page{}, b.err
}

func (b invalid[T]) Watch(context.Context, WatchRequest) (Watcher[T], error) { return nil, b.err }
