package source

import (
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
)

// Options adjust [ListWatch].
type Options struct {
	// StallTimeout is how long the server may be silent before it counts as lost. A quiet server is
	// never silent for so long, because the stream asks it for a sign of life a little sooner.
	// A view is stale at the latest when it is 15/8 of this time old. The default is 80 s, and the least is 2 s.
	StallTimeout time.Duration

	// PagedLists asks a backend that could list by streaming to list in pages.
	PagedLists bool

	// PageSize is the number of objects in a page. The default is 500.
	PageSize int

	// Logger gets notes on fallbacks, and a warning for a view that has grown too old and
	// for each object that cannot be decoded. The default is silence.
	Logger *zap.Logger
}

// A Source is the List/Watch stage, ready to run. By itself it stops at each failure of a list or a watch.
// Give it to backoff.Reconnect, which runs it and returns a [Feed] that goes on after failures.
type Source[T any] struct {
	Backend Backend[T]
	Options Options
}

// ListWatch is the stage that lists and watches b, and that judges whether its view is stale.
func ListWatch[T any](b Backend[T], opts Options) Source[T] {
	pipe.NotNil("source.ListWatch", b == nil)
	return Source[T]{Backend: b, Options: opts}
}
