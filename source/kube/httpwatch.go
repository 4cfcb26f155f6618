package kube

import (
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

type httpWatcher[T any] struct {
	body    io.Closer
	events  *wire.WatchReader
	items   *itemDecoder[T]
	listing bool // a streaming list has not reached its closing bookmark
	listed  bool // it has had an item
}

func (w *httpWatcher[T]) Close() { _ = w.body.Close() }

func (w *httpWatcher[T]) Next() (source.Item[T], error) {
	kind, object, err := w.events.Next()
	switch {
	case err == io.EOF: //nolint:errorlint // a wrapped one is a broken connection, not the end of the body
		return source.Item[T]{}, io.EOF
	case err != nil:
		return source.Item[T]{}, classify(err)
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
	if endsList && w.listing {
		item.Op, w.listing = source.ListEnd, false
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
