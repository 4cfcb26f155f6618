package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

const (
	defaultStallTimeout = 80 * time.Second
	// minStallTimeout leaves room for a watch of one second, the least that Kubernetes can be asked for.
	minStallTimeout = 2 * time.Second
	defaultPageSize = 500
)

// Options adjust [ListWatch].
type Options struct {
	// StallTimeout is how long the server may be silent before it counts as lost.
	// A quiet server is never silent for so long: it sends bookmarks, or its watches are
	// renewed a little more often than this. A stream that sees no change for one and a half
	// times this long checks that the server can still read its store. The default is 80 s,
	// and the least is 2 s.
	StallTimeout time.Duration

	// PagedLists turns streaming lists off.
	PagedLists bool

	// PageSize is the number of objects in a page. The default is 500.
	PageSize int

	// From starts the watch at this cursor, with no list. The view starts empty, so
	// an object is Added when it first changes. If the cursor has expired, the stream lists.
	From string

	// Logger gets notes on fallbacks, and a warning for each object that cannot be
	// decoded. The default is silence.
	Logger *zap.Logger
}

// A Source makes the [Session] for one run. The session ends with ctx and sends to out.
// A session stops at each failure; backoff.Reconnect turns a Source into a [Feed] that does not.
type Source[T any] func(ctx context.Context, out chan<- Item[T]) (*Session[T], error)

// ListWatch is the stage that lists and watches b. It prefers streaming lists, and
// falls back to paged ones, and from those to a single response.
func ListWatch[T any](b Backend[T], opts Options) Source[T] {
	opts.StallTimeout = cmp.Or(opts.StallTimeout, defaultStallTimeout)
	opts.PageSize = cmp.Or(opts.PageSize, defaultPageSize)
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	return func(ctx context.Context, out chan<- Item[T]) (*Session[T], error) {
		switch {
		case b == nil:
			return nil, errors.New("source: the backend is nil")
		case opts.StallTimeout < minStallTimeout:
			return nil, fmt.Errorf("the stall timeout is %v, and must be at least %v", opts.StallTimeout, minStallTimeout)
		case opts.PageSize < 0:
			return nil, fmt.Errorf("the page size is %d, and must not be negative", opts.PageSize)
		}
		s := &Session[T]{ctx: ctx, out: out, backend: b, opts: opts, cursor: opts.From, resumable: opts.From != ""}
		s.lifetimes.stall = opts.StallTimeout
		s.orderer, _ = b.(Orderer)
		if !opts.PagedLists {
			s.streamer, _ = b.(StreamLister[T])
		}
		if describer, ok := b.(Describer); ok && describer.Describe().Name != "" {
			s.name = " " + describer.Describe().Name
		}
		return s, nil
	}
}
