package kube

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

type httpWatcher[T any] struct {
	body    io.Closer
	events  *wire.WatchReader
	items   *itemDecoder[T]
	session *call.Call
	rotates bool      // client-go closes the connection when an exec plugin returns a new certificate
	beat    time.Time // when the watch opened, or had its last bookmark
	listing bool      // a streaming list has not reached its closing bookmark
	listed  bool      // it has had an item
}

func (w *httpWatcher[T]) Close() { _ = w.body.Close() }

func (w *httpWatcher[T]) Next() (source.Item[T], error) {
	for {
		kind, item, err := w.next()
		// In a list, the objects of other shards must not look like bookmarks.
		if !w.listing || kind != watch.Added || item.Op != source.Progress {
			return item, err
		}
	}
}

func (w *httpWatcher[T]) next() (watch.EventType, source.Item[T], error) {
	kind, object, err := w.events.Next()
	switch {
	case err == io.EOF: //nolint:errorlint // a wrapped one is a broken connection, not the end of the body
		return kind, source.Item[T]{}, io.EOF
	case w.rotates && errors.Is(err, net.ErrClosed):
		return kind, source.Item[T]{}, io.EOF
	case err != nil:
		return kind, source.Item[T]{}, classify(err)
	}
	item, err := w.item(kind, object)
	return kind, item, err
}

func (w *httpWatcher[T]) item(kind watch.EventType, object wire.Raw) (source.Item[T], error) {
	switch {
	case kind == watch.Error:
		return source.Item[T]{}, w.failure(object)
	case kind == watch.Bookmark:
		return w.bookmark(object)
	case w.listing && kind != watch.Added:
		return source.Item[T]{}, fmt.Errorf("changes came before the streaming list's closing bookmark: %w", errors.ErrUnsupported)
	case kind == watch.Deleted:
		return w.items.decode(source.Delete, object)
	default:
		w.listed = true
		return w.items.decode(source.Put, object)
	}
}

func (w *httpWatcher[T]) bookmark(object wire.Raw) (source.Item[T], error) {
	version, endsList, err := wire.Bookmark(object)
	item := source.Item[T]{Op: source.Progress, Cursor: version}
	// Kubernetes sends a bookmark every minute, give or take a second or two.
	const longestBeat = 64 * time.Second
	now, regular := time.Now(), time.Since(w.beat) <= longestBeat
	switch w.beat = now; {
	case endsList && w.listing && (version == "" || version == "0"):
		return item, fmt.Errorf("the streaming list's closing bookmark has no version: %w", errors.ErrUnsupported)
	case endsList && w.listing:
		item.Op, w.listing = source.ListEnd, false
	case w.listing:
	case regular:
		w.session.Update(func(a *call.Answer) { a.Heartbeat = now })
	default:
		w.session.Update(func(a *call.Answer) { a.Heartbeat = time.Time{} })
	}
	return item, classify(err)
}

func (w *httpWatcher[T]) failure(object wire.Raw) error {
	status, err := wire.Status(object)
	if err == nil {
		err = &apierrors.StatusError{ErrStatus: status}
	}
	if w.listing && !w.listed && apierrors.IsInternalError(err) {
		// This is how a server says that its etcd is too old for streaming lists.
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return classify(err)
}
