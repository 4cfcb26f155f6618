package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

const (
	// streamPatience is how long a streaming list may bring no object before a paged list is
	// tried. Old servers never close such a list, and a proxy that buffers holds its end back.
	streamPatience = 5 * time.Second

	// streamLifetime is how long the server may take over a streaming list. It ends the
	// response at its timeout, even if the list is still making progress.
	streamLifetime = 30 * time.Minute

	// mostListBookmarks is how many bookmarks in a row a streaming list may have.
	mostListBookmarks = 1000
)

// unfinished remembers the resources whose streaming lists went silent before their end, so that
// later streams do not wait for one again. It outlives connections, and forgets after a while
// because the server may only have been slow.
var unfinished = timedSet{keep: 30 * time.Minute, most: 1000}

// streaming is what a run has learned about streaming lists.
type streaming struct {
	givenUp     bool
	overdue     bool // the last one went silent, or sent only bookmarks
	failures    int  // in a row
	bothRefused bool // the last attempt was refused a paged list too
}

// identity names the resource and its cluster. Many clusters have the same address, but not the same CA.
func (b *httpBackend[T]) identity() string {
	return strings.Join(append(fingerprints(b.config), b.description.Server, b.resource.String()), " ")
}

// listPresent makes a streaming list if it can, and otherwise a paged one.
func (r *httpRun[T]) listPresent(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	s := &r.streaming
	if !r.forStream() || r.run.PagedLists || s.givenUp || s.overdue || s.failures >= listAttempts || unfinished.has(r.identity) {
		return r.listInsteadOfStreaming(ctx, req, visit)
	}
	cursor, err := r.listByStreaming(ctx, req, visit)
	switch {
	case err == nil:
		s.failures = 0
		return cursor, nil
	case errors.Is(err, errors.ErrUnsupported):
		r.giveUpStreaming(err)
		return "", source.ErrRenew
	case errors.Is(err, errOverdue):
		s.overdue = true
		return "", source.ErrRenew
	case forbidden(err) && (!r.run.Synced || apierrors.IsMethodNotSupported(err)):
		// A proxy may refuse streaming lists and nothing else, and some resources cannot be watched at all.
		// While both kinds are refused, only every other attempt spends a second request on that.
		if s.bothRefused = !s.bothRefused; !s.bothRefused {
			break
		}
		if cursor, listErr := r.listPlainly(ctx, req, visit); !forbidden(listErr) {
			s.givenUp, s.bothRefused = listErr == nil, false
			return cursor, listErr
		}
	case ctx.Err() != nil && !errors.Is(err, source.ErrStalled):
	case !unreachable(err) && !overloaded(err):
		// Without a connection, or under load, no other kind of list would do better.
		s.failures++
	}
	// RBAC and the server's logs know a streaming list as a watch.
	failure := source.Error{Verb: "watch", Err: err}
	if classed, ok := errors.AsType[*source.Error](err); ok {
		failure = *classed
		failure.Verb, failure.Err = "watch", err
	}
	return "", &failure
}

func (r *httpRun[T]) listInsteadOfStreaming(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	s := &r.streaming
	cursor, err := r.listPlainly(ctx, req, visit)
	switch {
	case errors.Is(err, source.ErrRenew):
	case err == nil && s.overdue:
		// The whole server might have been silent. Only a list that works shows that streaming is at fault.
		r.giveUpStreaming(errOverdue)
		unfinished.add(r.identity())
		r.learn(func(route *route) { route.flushes = false })
	case err == nil:
		s.failures = min(s.failures, listAttempts-1) // streaming gets one attempt at the next list
	case r.pagedFailures == 0 && !r.unpaged:
		s.failures, s.overdue = 0, false // pages do no better
	}
	return cursor, err
}

func (r *httpRun[T]) giveUpStreaming(reason error) {
	r.logger().Info("falling back to paged lists", zap.Error(reason))
	r.streaming = streaming{givenUp: true}
}

// listByStreaming keeps its response open for the Watch that follows, which saves a request.
func (r *httpRun[T]) listByStreaming(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	life := lifetime{length: streamLifetime + rand.N(longWatch), long: true}
	opts := r.selection.watchOptions("", life.length)
	opts.SendInitialEvents, opts.ResourceVersionMatch = new(true), metav1.ResourceVersionMatchNotOlderThan
	w := r.newWatcher(ctx, opts, life, req.Unshared)
	if r.run.StallTimeout >= 2*streamPatience {
		w.exchange.expectWithin(streamPatience)
	}
	cursor, err := w.readList(visit)
	w.exchange.waiting.Stop()
	// An HTTP/1.1 connection needs a short watch, and a gzip reader is too large to keep for a quiet one.
	if err != nil || !w.multiplexed || w.compressed {
		w.Close()
		return cursor, err
	}
	w.unbind()
	r.parked = w
	return cursor, nil
}

// readList reads up to the closing bookmark.
func (w *httpWatcher[T]) readList(visit func(source.Item[T]) error) (cursor string, err error) {
	if err := w.opening.await(); apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		// If it is the selector that is wrong, the paged list will say so.
		return "", fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	} else if err != nil {
		return "", err
	}
	bookmarks, firstBookmark := 0, time.Time{}
	for {
		item, isBookmark, err := w.read()
		switch {
		case errors.Is(err, io.EOF) && w.ranItsTime():
			return "", fmt.Errorf("the streaming list did not finish in %v: %w", w.life.length, errors.ErrUnsupported)
		case errors.Is(err, io.EOF):
			return "", costly(errors.New("the server ended the streaming list early"))
		case err != nil && w.exchange.ctx.Err() != nil:
			return "", err
		case err != nil:
			return "", costly(err)
		case !w.listing:
			return item.Cursor, nil
		case !isBookmark:
			bookmarks = 0
			if err := visit(item); err != nil {
				return "", err
			}
		case bookmarks == 0:
			bookmarks, firstBookmark = 1, time.Now()
		case bookmarks >= mostListBookmarks || time.Since(firstBookmark) >= streamPatience:
			return "", errOverdue // bookmarks do not bring its end any nearer
		default:
			bookmarks++
		}
	}
}
