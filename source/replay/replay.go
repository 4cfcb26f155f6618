// Package replay plays a recording back as a [source.Backend].
//
// A recording is a sequence of JSON values or of YAML documents, in any of these forms:
//
//	kubestream watch -o json                       with its batches, causes, Synced and Stale
//	kubectl get -w -o json --output-watch-events   or the raw body of a watch
//	kubectl get -w -o json                         this form does not mark deletes, so none is seen
//	kubectl get -o json                            a List, or a Table whose rows have objects
//	kubectl cluster-info dump                      its container logs are passed over
//	helm template                                  or any other manifests
//
// A stream has one kind of object, and [Options.Kind] picks it out of a file that has several.
//
// A List does not name its namespace, so it replaces the objects of the namespace of its items.
// The lists of several namespaces can therefore be joined in one file, as in a support bundle.
// Each is followed by Synced, so the view has all of such a file only when the stream has ended.
// Once a List has held objects of several namespaces, it and every later List replace the whole
// view. An empty List replaces the view too, unless the file has other kinds, or separate lists
// of several namespaces. A List of manifests, which has no metadata, replaces nothing.
//
// The history is always valid. If a recording starts midway, the first MODIFIED of an unknown
// object is Added, and a DELETED of one is dropped. A recording of several origins plays as one,
// and is Synced only where all of them were.
//
// Indentation, CRLF, blank lines, a byte-order mark and UTF-16 with such a mark make
// no difference. A JSON entry, or an item of a List, may be up to 32 MiB without its
// indentation. A YAML document may be up to 128 MiB. In a pipe, it is played when the next one
// begins. YAML that is cut off is often still valid, so a cut is noticed only in a List from kubectl.
//
// The stream starts with the recording's first list. If the recording does not start
// with a complete list, the stream starts with an empty one. It ends with no error at
// the end of the input. An entry that is cut off or invalid ends the stream with an
// error that names the line, after everything before it has been delivered. A valid
// object that does not fit the stream's type is Skipped.
package replay

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/source"
)

// listHeartbeat is half of the shortest stall timeout allowed, since List is not told the actual timeout.
const listHeartbeat = time.Second

// Options adjust [New].
type Options struct {
	// Kind is the kind of object to play, as in "Deployment" or "deployments". If two API groups have
	// such a kind, add the group, as in "Service.core" or "Service.serving.knative.dev". A recording
	// that has only other kinds ends the stream with an error that lists them.
	//
	// If T is a built-in API type, the default is its kind. Otherwise the recording must have
	// only one kind, or the stream ends with [ErrSeveralKinds].
	Kind string

	// Clock, if set, is given the times of the recording.
	Clock *Clock
}

// New returns a backend that plays r once, and decodes each object into T as JSON.
// The options may be left out.
//
// r may be a live pipe: events flow as they come, and silence is not Stale. Ending
// the stream does not wait for a Read that blocks; close r to end that Read.
//
// If you call Watch without calling List first, the watcher gives every item of the
// recording, including those that begin and end its lists.
func New[T any](r io.Reader, options ...Options) source.Backend[T] {
	opts, err := option.One(options)
	if err != nil {
		return source.Invalid[T](err)
	}
	return &backend[T]{player: newPlayer[T](r, opts)}
}

type backend[T any] struct {
	listed, watched atomic.Bool

	// These belong to the one list, and then to the one watch.
	player  *player[T]
	reading chan step[T] // non-nil while a goroutine has the player
	step[T]
}

func (*backend[T]) Describe() source.Description { return source.Description{Name: "recording"} }

func (b *backend[T]) List(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (source.Page, error) {
	if req.Cursor != "" {
		return source.Page{}, &source.Error{Class: source.Expired, Err: errors.New("a recording cannot be listed at a cursor")}
	}
	if b.watched.Load() || b.listed.Swap(true) {
		return source.Page{}, playedAlready()
	}
	for len(b.items) == 0 {
		err := b.await(ctx, listHeartbeat)
		if err == nil && len(b.items) == 0 {
			err = visit(source.Item[T]{Op: source.Progress})
		}
		if errors.Is(err, source.ErrDone) {
			return source.Page{}, nil
		}
		if err != nil {
			return source.Page{}, err
		}
	}
	var page source.Page
	if b.items[0].Op != source.ListBegin {
		return page, nil
	}
	// The player gives a list in one step. The stage sends its own items around the Puts.
	for item := b.take(); item.Op != source.Watching; item = b.take() {
		switch item.Op {
		case source.Put:
			if err := visit(item); err != nil {
				return source.Page{}, err
			}
		case source.ListEnd:
			page.Cursor = item.Cursor
		}
	}
	return page, nil
}

func (b *backend[T]) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	if b.watched.Swap(true) {
		return nil, playedAlready()
	}
	return &watcher[T]{backend: b, ctx: ctx, heartbeat: req.Timeout / 2}, nil
}

func playedAlready() error { return fatal(errors.New("a recording can be played only once")) }

func fatal(err error) error { return &source.Error{Class: source.Fatal, Err: err} }

// await returns once there are items, or with none after the heartbeat, if that is set.
func (b *backend[T]) await(ctx context.Context, heartbeat time.Duration) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(b.items) > 0:
		return nil
	case b.end != nil:
		return b.end
	case b.reading == nil:
		// A Read cannot be cancelled, so it is left to a goroutine that needs nobody to end.
		reading := make(chan step[T], 1)
		b.reading = reading
		go func() { reading <- b.player.next() }()
	}
	var quiet <-chan time.Time
	if heartbeat > 0 {
		quiet = time.After(heartbeat)
	}
	select {
	case b.step = <-b.reading:
		b.reading = nil
		return b.await(ctx, heartbeat)
	case <-quiet:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *backend[T]) take() source.Item[T] {
	item := b.items[0]
	b.items = b.items[1:]
	return item
}

type watcher[T any] struct {
	backend   *backend[T]
	ctx       context.Context
	heartbeat time.Duration
}

func (w *watcher[T]) Next() (source.Item[T], error) {
	if err := w.backend.await(w.ctx, w.heartbeat); err != nil {
		return source.Item[T]{}, err
	}
	if len(w.backend.items) == 0 {
		return source.Item[T]{Op: source.Progress}, nil
	}
	return w.backend.take(), nil
}

func (*watcher[T]) Close() {}
