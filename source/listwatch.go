package source

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/silence"
)

const (
	defaultStallTimeout = 80 * time.Second
	// minStallTimeout leaves room for a watch of one second, the least that Kubernetes can be asked for.
	minStallTimeout = 2 * time.Second
	defaultPageSize = 500
)

// Options adjust [ListWatch].
type Options struct {
	// StallTimeout is how long the server may be silent before it counts as lost. A quiet server is
	// never silent for so long, because it is asked to end each watch, or to show progress, a little sooner.
	// A server that has lost its store is found within 15/8 of this time. The default is 80 s, and the least is 2 s.
	StallTimeout time.Duration

	// PagedLists asks a backend that could list by streaming to list in pages.
	PagedLists bool

	// PageSize is the number of objects in a page. The default is 500.
	PageSize int

	// Logger gets notes on fallbacks, and a warning for each object that cannot be
	// decoded. The default is silence.
	Logger *zap.Logger
}

// A Source makes the [Session] for one run. The session ends with ctx and sends to out.
// A session stops at each failure; backoff.Reconnect turns a Source into a [Feed] that does not.
type Source[T any] func(ctx context.Context, out chan<- Item[T]) (*Session[T], error)

// ListWatch is the stage that lists and watches b.
func ListWatch[T any](b Backend[T], opts Options) Source[T] {
	pipe.NotNil("source.ListWatch", b == nil)
	opts.StallTimeout = cmp.Or(opts.StallTimeout, defaultStallTimeout)
	opts.PageSize = cmp.Or(opts.PageSize, defaultPageSize)
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	return func(ctx context.Context, out chan<- Item[T]) (*Session[T], error) {
		switch {
		case opts.StallTimeout < minStallTimeout:
			return nil, pipe.AsMistake(fmt.Errorf("the stall timeout is %v, and must be at least %v", opts.StallTimeout, minStallTimeout))
		case opts.PageSize < 0:
			return nil, pipe.AsMistake(fmt.Errorf("the page size is %d, and must not be negative", opts.PageSize))
		}
		s := &Session[T]{ctx: ctx, out: out, backend: b, run: Run{Options: opts, silence: silence.New()}}
		if describer, ok := b.(Describer); ok {
			s.name = describer.Describe().Name
		}
		return s, nil
	}
}
