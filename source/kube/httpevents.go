package kube

import (
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// flushEvidence is how long a response must stay silent after a bookmark, to show that nothing pushed the bookmark through a buffer.
const flushEvidence = time.Second

// read turns the next event of an open watch into an item. The object of another shard is Progress, as a bookmark is.
func (w *httpWatcher[T]) read() (item source.Item[T], isBookmark bool, err error) {
	var waitingSince time.Time
	if w.unpushed {
		waitingSince = time.Now()
	}
	kind, object, err := w.events.Next()
	if w.unpushed {
		w.unpushed = false
		if waited := time.Since(waitingSince); waited >= flushEvidence {
			w.run.learn(func(route *route) { route.flushes = true })
		} else if errors.Is(err, io.EOF) && w.held && !w.fruitful {
			w.run.learn(func(route *route) { route.flushes = false }) // the server sends its last bookmark well before the end
		}
	}

	switch {
	case err != nil && w.exchange.ctx.Err() != nil:
		err = w.exchange.explain(err)
	case err == io.EOF: //nolint:errorlint // a wrapped one is a broken connection, not the end of the body
	case w.run.rotated(err):
		err = io.EOF
	case err != nil:
		err = classify(err)
	case kind == watch.Error:
		err = w.failure(object)
	case kind == watch.Bookmark:
		item, err = w.bookmark(object)
	case w.listing && kind != watch.Added:
		err = fmt.Errorf("changes came before the streaming list's closing bookmark: %w", errors.ErrUnsupported)
	case kind == watch.Deleted:
		w.fruitful = true
		item, err = w.items.decode(source.Delete, object)
	default:
		w.fruitful = true
		item, err = w.items.decode(source.Put, object)
		item.Created = kind == watch.Added
	}
	return item, kind == watch.Bookmark, err
}

func (w *httpWatcher[T]) bookmark(object wire.Raw) (source.Item[T], error) {
	version, endsList, err := wire.Bookmark(object)
	item := source.Item[T]{Op: source.Progress, Cursor: version}
	w.regular, w.beat = !w.listing && time.Since(w.beat) <= longestBeat, time.Now()
	w.unpushed = w.events.Drained()
	if endsList && w.listing {
		if version == "" || version == "0" {
			return item, fmt.Errorf("the streaming list's closing bookmark has no version: %w", errors.ErrUnsupported)
		}
		w.listing, w.cursor = false, version
	}
	return item, classify(err)
}

func (w *httpWatcher[T]) failure(object wire.Raw) error {
	status, err := wire.Status(object)
	if err == nil {
		err = &apierrors.StatusError{ErrStatus: status}
	}
	if w.listing && !w.fruitful && apierrors.IsInternalError(err) {
		// This is how a server says that its etcd is too old for streaming lists.
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return classify(err)
}
