package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// An httpWatcher is one watch request, which may begin with a streaming list. It reports what
// the server has sent, and leaves it to the stream to decide why the watch has ended.
type httpWatcher[T any] struct {
	run      *httpRun[T]
	exchange *exchange
	opening  *opening
	unbind   func() bool // parts the exchange from the context of List or Watch
	release  func()      // may be nil
	timing   watchTiming

	// These are set once the watch is open.
	response *response
	events   *wire.WatchReader
	items    *itemDecoder[T]

	version    string // of the last event, or else where the watch began
	long       bool   // the stream probes it when it is silent
	listing    bool   // a streaming list has not reached its closing bookmark
	hadObjects bool   // and not only bookmarks
}

// watch opens a watch, or takes over the response of the streaming list that has just ended.
func (r *httpRun[T]) watch(ctx context.Context, req source.WatchRequest) (*httpWatcher[T], error) {
	length, long := lengthOf(req)
	isProbe := req.Lifetime == 0
	w := r.parked.Swap(nil)
	if w != nil && w.version == req.Cursor && long {
		w.bind(ctx)
	} else {
		if w != nil {
			w.Close()
		}
		w = r.newWatcher(ctx, r.backend.selection.watchOptions(req.Cursor, length), isProbe, req.Unshared)
		if err := w.opening.awaitBriefly(req); err != nil {
			w.Close()
			return nil, err
		}
	}
	w.long, w.timing.short = long, !long
	if !isProbe {
		r.route.addWatch(openWatch{w.opening, w.exchange.connection})
	}
	return w, nil
}

func (r *httpRun[T]) newWatcher(ctx context.Context, opts metav1.ListOptions, isProbe, unshared bool) *httpWatcher[T] {
	w := &httpWatcher[T]{
		run: r, exchange: r.newExchange(context.WithoutCancel(ctx), isProbe),
		timing: r.route.newTiming(opts), version: opts.ResourceVersion, listing: opts.SendInitialEvents != nil,
	}
	w.bind(ctx)
	w.opening = open(func() (err error) {
		w.response, err = r.get(w.exchange, r.backend.url, opts)
		if err != nil {
			return err
		}
		w.timing.headersAt = time.Now()
		w.events = wire.NewWatchReader(w.response, w.response.format)
		w.items = r.backend.decoder(unshared)
		return nil
	})
	return w
}

// bind makes the request end with ctx. A streaming list has to outlive the context of List, which a wrapper may cancel.
func (w *httpWatcher[T]) bind(ctx context.Context) {
	cancel := w.exchange.cancel
	w.unbind = context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	if ctx.Err() != nil {
		cancel(context.Cause(ctx))
	}
}

func (w *httpWatcher[T]) Close() {
	w.unbind()
	w.exchange.cancel(nil)
	if w.opening.await() == nil {
		_ = w.response.Close()
		if w.long && (w.hadObjects || time.Since(w.timing.headersAt) >= streamPatience) {
			w.run.failures.Store(0)
		}
	}
	w.run.route.removeWatch(w.opening)
	if w.release != nil {
		w.release()
	}
}

func (w *httpWatcher[T]) Next() (source.Item[T], error) {
	if err := w.opening.await(); err != nil {
		return source.Item[T]{}, err
	}
	for {
		before := w.version
		item, isBookmark, err := w.read()
		if err != nil || !isBookmark {
			return item, err
		}
		w.run.checker.bookmarks.note(item.Cursor)
		// Over HTTP/1.1 no health check can reach the replica of a watch. A bookmark that stands still
		// might come from one that has lost etcd, so it is left out, and the stream sends a probe.
		if !w.long || w.response.multiplexed || older(before, item.Cursor) {
			return item, nil
		}
	}
}

// read turns the next event of an open watch into an item. The object of another shard is Progress, as a bookmark is.
func (w *httpWatcher[T]) read() (item source.Item[T], isBookmark bool, err error) {
	w.timing.beginWait()
	kind, object, err := w.events.Next()
	w.timing.endWait(err)
	switch {
	case err != nil && w.exchange.ctx.Err() != nil:
		return item, false, w.exchange.explain(err)
	case err == io.EOF: //nolint:errorlint // a wrapped one is a broken connection, not the end of the body
		return item, false, err
	case w.run.client.Rotated(err):
		return item, false, io.EOF
	case err != nil:
		return item, false, classify(err)
	case kind == watch.Error:
		return item, false, w.failure(object)
	case kind == watch.Bookmark:
		item, err = w.bookmark(object)
	case w.listing && kind != watch.Added:
		err = fmt.Errorf("changes came before the streaming list's closing bookmark: %w", errors.ErrUnsupported)
	case kind == watch.Deleted:
		w.hadObjects = true
		item, err = w.items.decode(source.Delete, object)
	default:
		w.hadObjects = true
		item, err = w.items.decode(source.Put, object)
		item.Created = kind == watch.Added
	}
	w.version = item.Cursor
	return item, kind == watch.Bookmark, err
}

func (w *httpWatcher[T]) bookmark(object wire.Raw) (source.Item[T], error) {
	version, endsList, err := wire.Bookmark(object)
	item := source.Item[T]{Op: source.Progress, Cursor: version}
	w.timing.afterBookmark = w.events.Drained()
	if endsList && w.listing {
		if version == "" || version == "0" {
			return item, fmt.Errorf("the streaming list's closing bookmark has no version: %w", errors.ErrUnsupported)
		}
		w.listing = false
	}
	return item, classify(err)
}

func (w *httpWatcher[T]) failure(object wire.Raw) error {
	status, err := wire.Status(object)
	if err == nil {
		err = &apierrors.StatusError{ErrStatus: status}
	}
	if w.listing && !w.hadObjects && apierrors.IsInternalError(err) {
		// This is how a server says that its etcd is too old for streaming lists.
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return classify(err)
}
