package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/kubestream/kubestream/source"
)

const (
	// streamPatience is how long a streaming list may bring no object before a paged list is
	// tried. Old servers never close such a list, and a proxy that buffers holds its end back.
	streamPatience = 5 * time.Second

	// headerPatience is after how long without headers a streaming list is compared with a watch of one second.
	headerPatience = 3500 * time.Millisecond

	// streamLifetime is how long the server may take over a streaming list. It ends the
	// response at its timeout, even if the list is still making progress.
	streamLifetime = 30 * time.Minute

	// mostListBookmarks is how many bookmarks in a row a streaming list may have.
	mostListBookmarks = 1000
)

// unfinished remembers the resources whose streaming lists went silent before their end, so that
// later streams do not wait for one again. It outlives connections, and forgets after a while
// because the server may only have been slow.
var unfinished = cache.NewLRUExpireCache(mostUnfinished)

const (
	mostUnfinished   = 1000
	unfinishedMemory = 30 * time.Minute
)

var errOverdue = errors.New("the server did not answer in time")

// streamingState is what a run has learned about streaming lists.
type streamingState struct {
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
	if !r.lister.forStream() || r.run.PagedLists || s.givenUp || s.overdue || s.failures >= listAttempts || r.leftUnfinished() {
		return r.listInsteadOfStreaming(ctx, req, visit)
	}
	cursor, err := r.listByStreaming(ctx, req, visit)
	switch {
	case err == nil:
		s.failures = 0
		r.checker.cacheFetches = true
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
		s.bothRefused = !s.bothRefused
		if !s.bothRefused {
			break
		}
		cursor, listErr := r.lister.listPlainly(ctx, req, visit)
		if !forbidden(listErr) {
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

// leftUnfinished reports whether the streaming list of another stream went silent. A proxy that buffers is the usual cause.
func (r *httpRun[T]) leftUnfinished() bool {
	if len(unfinished.Keys()) == 0 {
		return false // which saves reading the CA
	}
	_, found := unfinished.Get(r.backend.identity())
	if found {
		r.route.noteHeaders(true)
	}
	return found
}

func (r *httpRun[T]) listInsteadOfStreaming(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	s := &r.streaming
	cursor, err := r.lister.listPlainly(ctx, req, visit)
	switch {
	case errors.Is(err, source.ErrRenew):
	case err == nil && s.overdue:
		// The whole server might have been silent. Only a list that works shows that streaming is at fault.
		r.giveUpStreaming(errOverdue)
		unfinished.Add(r.backend.identity(), struct{}{}, unfinishedMemory)
		r.route.noteBuffering()
	case err == nil:
		s.failures = min(s.failures, listAttempts-1) // streaming gets one attempt at the next list
	case r.lister.pagedFailures == 0 && !r.lister.unpaged:
		s.failures, s.overdue = 0, false // pages do no better
	}
	return cursor, err
}

func (r *httpRun[T]) giveUpStreaming(reason error) {
	loggerOf(r.run).Info("falling back to paged lists", zap.Error(reason))
	r.streaming = streamingState{givenUp: true}
}

// listByStreaming keeps its response open for the Watch that follows, which saves a request.
func (r *httpRun[T]) listByStreaming(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	opts := r.backend.selection.watchOptions("", streamLifetime+rand.N(streamLifetime/6))
	opts.SendInitialEvents, opts.ResourceVersionMatch = new(true), metav1.ResourceVersionMatchNotOlderThan
	w := r.newWatcher(ctx, opts, false, req.Unshared)
	cursor, err := r.readStreamingList(w, visit)
	// A gzip reader is too large to keep for a watch that may be quiet.
	if err != nil || w.response.compressed {
		w.Close()
		return cursor, err
	}
	w.unbind()
	r.parked.Store(w)
	return cursor, nil
}

func (r *httpRun[T]) readStreamingList(w *httpWatcher[T], visit func(source.Item[T]) error) (string, error) {
	impatient := r.run.StallTimeout >= 2*streamPatience
	if impatient && r.headersAreHeld(w) {
		return "", errOverdue
	}
	switch err := w.opening.await(); {
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		// If it is the selector that is wrong, the paged list will say so.
		return "", fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	case err != nil:
		return "", err
	}
	if impatient {
		w.response.timeout = time.AfterFunc(streamPatience, func() { w.exchange.cancel(errOverdue) })
		defer func() {
			w.response.timeout.Stop()
			w.response.timeout = nil
		}()
	}
	return w.readList(visit)
}

// headersAreHeld waits for the headers of a streaming list, and reports true if a proxy holds them back.
// They may also be late because the request waits in the server's queue, which is no reason to give it up.
// A short watch that is asked for later tells the two apart: in a queue, it would not end first.
func (r *httpRun[T]) headersAreHeld(list *httpWatcher[T]) bool {
	select {
	case <-list.opening.done:
		return false
	case <-time.After(headerPatience):
	}
	ctx, cancel := context.WithCancel(list.exchange.ctx)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(func() {
		defer cancel()
		select {
		case <-list.opening.done:
		case <-ctx.Done():
		}
	})
	defer cancel()

	askedLater := func(r reading) bool { return r.at.Sub(list.timing.began) >= headerPatience/2 }
	short := r.sharedReads().get(ctx, "watch of "+r.checker.resource, askedLater, r.watchNothing)
	return short.err == nil && !list.opening.finished()
}

// watchNothing returns when a watch of one second has ended.
func (r *httpRun[T]) watchNothing(ctx context.Context) reading {
	result := reading{at: time.Now()}
	x := r.newExchange(ctx, true)
	defer x.cancel(nil)
	resp, err := r.get(x, r.backend.url, r.backend.selection.watchOfNothing())
	if err == nil {
		defer resp.Close()
		_, err = io.Copy(io.Discard, resp)
	}
	result.err = err
	return result
}

// readList reads up to the closing bookmark.
func (w *httpWatcher[T]) readList(visit func(source.Item[T]) error) (cursor string, err error) {
	bookmarks, firstBookmark := 0, time.Time{}
	for {
		item, isBookmark, err := w.read()
		switch {
		case errors.Is(err, io.EOF) && time.Since(w.timing.began) >= streamLifetime:
			return "", fmt.Errorf("the streaming list did not finish in %v: %w", streamLifetime, errors.ErrUnsupported)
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
