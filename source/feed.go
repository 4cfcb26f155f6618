package source

import (
	"context"

	"github.com/kubestream/kubestream/stream"
)

// A Feed sends items to out until ctx ends or it fails. It never closes out.
// Like a [stream.Pipeline] it is only a recipe, and makes its state inside each run.
type Feed[T any] func(ctx context.Context, out chan<- Item[T]) error

// An Item is one thing that a backend or a feed has to say.
type Item[T any] struct {
	// Op is the kind of item. It decides which of the other fields are read.
	Op Op

	// Cause may refine a Delete or a ListEnd. The defaults are Removed and Listed.
	Cause stream.Cause

	// Created may refine a Put of a watch: the server says that the object is new, or has entered the selection.
	// It is for readers that keep no table of objects. Dedup does not need it.
	Created bool

	// Namespace, Name and UID identify the object of a Put or a Delete. Only Name is required.
	Namespace, Name, UID string

	// Cursor is where a watch would resume after this item. It is ignored inside a
	// list. A change without one makes the next reconnection a list.
	Cursor string

	// Object is the state. It must not be changed afterwards, nor alias a buffer that will be.
	Object T

	// Err is the reason for a Failure. On a Put or a Delete it says why there is no Object.
	Err error
}

// Op is the kind of an [Item].
type Op uint8

// Backends yield Put, Delete and Progress. The stages add the rest, though a watcher
// that plays back a recording may yield those too.
const (
	// Put says that an object exists and has this state, new or not.
	Put Op = iota + 1
	// Delete says that an object has gone.
	Delete
	// Progress only moves the cursor, or, without one, shows that the server is alive.
	Progress
	// ListBegin starts a list, and voids any earlier one that has not taken effect.
	ListBegin
	// ListEnd says that the Puts since ListBegin were all the objects at its cursor.
	ListEnd
	// Watching says that the feed has caught up with the server at its cursor. A list takes effect only now.
	// Dedup turns it into the event Synced.
	Watching
	// Failure says that the view cannot be trusted until the next Watching, because a request has
	// failed or the view has grown too old. Changes may still follow. Dedup turns it into the event Stale.
	Failure
	// Restored makes a list of saved objects take effect, before the feed has caught up. No backend may yield it.
	Restored
	// ListAbandoned voids a list that has broken off. The changes after it come from a watch that was still open.
	ListAbandoned
)
