package kube

import (
	"errors"
	"fmt"
	"io"
	"reflect"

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

// An itemDecoder turns the objects of one response into items.
type itemDecoder[T any] struct {
	decoder *wire.Decoder
	shard   *hashRange
	kind    string // that the objects must have; empty if it cannot be told

	object  T // decoded into and then copied, since a local one would escape
	value   reflect.Value
	scratch wire.Scratch // the object again, if it is one
}

func newItemDecoder[T any](plan *wire.Plan, shard *hashRange) *itemDecoder[T] {
	d := &itemDecoder[T]{decoder: plan.NewDecoder(), shard: shard}
	d.value = reflect.ValueOf(&d.object).Elem()
	d.scratch, _ = any(&d.object).(wire.Scratch)
	if plan.ReadsProtobuf() && !plan.MetadataOnly() {
		d.kind = plan.API().Name()
	}
	return d
}

func (d *itemDecoder[T]) decode(op source.Op, object wire.Raw) (source.Item[T], error) {
	if d.kind != "" && len(object.Kind) > 0 && string(object.Kind) != d.kind {
		// The field numbers of one kind would read as nonsense in another.
		return source.Item[T]{}, fatal(fmt.Errorf("the objects are of kind %.60q, not %q", object.Kind, d.kind))
	}
	id, err := d.decoder.Identify(object)
	if err != nil {
		return source.Item[T]{}, classify(err)
	}
	if !d.shard.holds(id.UID) {
		return source.Item[T]{Op: source.Progress, Cursor: id.Version}, nil
	}
	item := source.Item[T]{Op: op, Namespace: id.Namespace, Name: id.Name, UID: id.UID, Cursor: id.Version}
	if d.scratch != nil {
		d.scratch.Recycle(wire.Token{})
	} else {
		var zero T
		d.object = zero
	}
	if item.Err = d.decoder.Decode(object, d.value); item.Err == nil {
		item.Object = d.object
	}
	return item, nil
}
