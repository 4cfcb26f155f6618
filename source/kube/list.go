package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

const (
	defaultPageSize = 500

	// mostPages is 50 million objects at the default page size.
	mostPages = 100_000

	// listAttempts is after how many failures in a row one kind of list gives way to the next.
	listAttempts = 2
)

var errEndless = errors.New("the list does not end")

// A lister makes the list requests of one run, through either client.
type lister[T any] struct {
	selection *selection
	run       *source.Run // may be nil
	checker   *checker

	// readPage makes one request. If visit is nil, the objects are not wanted.
	readPage func(ctx context.Context, req pageRequest, visit func(source.Item[T]) error) (metav1.ListMeta, error)

	unpaged       bool       // paged lists do not work
	pagedFailures int        // in a row
	witness       *objectKey // an object that the server's cache has wrong since a restore
}

// A pageRequest is one list request.
type pageRequest struct {
	metav1.ListOptions
	namespace string // if set, it narrows a query of all namespaces
	unshared  bool
	extra     bool           // the request is a health check, or reads the head
	connected func(net.Conn) // if set, it is told the connection of a good answer
}

// forStream reports whether the caller is a stream, which knows what to do with source.ErrRenew.
func (l *lister[T]) forStream() bool { return l.run != nil && l.run.StallTimeout > 0 }

func loggerOf(run *source.Run) *zap.Logger {
	if run == nil || run.Logger == nil {
		return zap.NewNop()
	}
	return run.Logger
}

// list serves a request. It calls present for an ordinary list of the present state.
func (l *lister[T]) list(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error, present func() (string, error)) (source.Page, error) {
	var cursor string
	err := l.checkCache(ctx)
	switch {
	case err != nil:
	case req.Uncached && req.Cursor != "":
		cursor, err = req.Cursor, l.listStoreAt(ctx, req, visit)
	case req.Uncached:
		cursor, err = l.listStore(ctx, req, visit)
	case req.Cursor != "":
		cursor, _, err = l.listPages(ctx, req, visit)
	default:
		cursor, err = present()
	}
	if err == nil && req.Cursor == "" {
		l.checker.listed(cursor)
	}
	return source.Page{Cursor: cursor}, err
}

// listPlainly makes a paged list or, where pages do not work, asks for all in one response.
//
// It never asks for the version "0", which any replica may answer from an old cache. So a lagging
// replica cannot move the view back, and a list that is older than the last one proves a restore.
func (l *lister[T]) listPlainly(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	cursor, pages, err := l.listPages(ctx, req, visit)
	switch {
	case err == nil:
		l.pagedFailures = 0
	case l.unpaged:
		l.unpaged = false
	case pages < 2 || overloaded(err):
	case source.ClassOf(err) == source.Expired && l.forStream():
		// The token that comes with this error would continue from another moment.
		l.giveUpPaging(err)
		return "", source.ErrRenew
	default:
		l.pagedFailures++
		if l.pagedFailures >= listAttempts || errors.Is(err, errEndless) {
			l.giveUpPaging(err)
		}
		return "", costly(err)
	}
	return cursor, err
}

func (l *lister[T]) giveUpPaging(reason error) {
	loggerOf(l.run).Info("falling back to unpaged lists", zap.Error(reason))
	l.unpaged, l.pagedFailures = true, 0
}

// listPages follows the continue tokens. It returns the number of pages that it asked for.
func (l *lister[T]) listPages(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (cursor string, pages int, err error) {
	next := pageRequest{ListOptions: l.selection.options(), unshared: req.Unshared}
	if req.Cursor != "" {
		next.ResourceVersion, next.ResourceVersionMatch = req.Cursor, metav1.ResourceVersionMatchExact
	}
	switch {
	case l.unpaged:
	case l.run != nil && l.run.PageSize != 0:
		next.Limit = int64(l.run.PageSize)
	default:
		next.Limit = defaultPageSize
	}

	seed, tokens := maphash.MakeSeed(), map[uint64]bool{}
	for pages = 1; ; pages++ {
		page, err := l.readPage(ctx, next, visit)
		if err != nil {
			return "", pages, err
		}
		l.run.Alive()
		cursor = cmp.Or(cursor, page.ResourceVersion)
		token := maphash.String(seed, page.Continue)
		switch {
		case page.Continue == "":
			return cursor, pages, nil
		case tokens[token]:
			return "", pages, fmt.Errorf("%w: the server gave the same continue token twice", errEndless)
		case pages >= mostPages:
			return "", pages, fmt.Errorf("%w: it has more than %d pages", errEndless, mostPages)
		}
		tokens[token] = true
		// A continue token holds the version, and the server refuses a request that has both.
		next.Continue, next.ResourceVersion, next.ResourceVersionMatch = page.Continue, "", ""
	}
}
