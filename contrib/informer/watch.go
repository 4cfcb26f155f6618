package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// An openWatch is one call of [ListWatch.Watch]. It is the [receiver] of a stream of its own, which
// starts at the caller's resource version or with a list. It ends as a watch of the API server would:
//
//	the caller stops it, or its time is up   the channel closes
//	a request to the server fails            the channel closes, and the next call of Watch gets the error
//	the stream would have to list again      an error event says that the version has expired
//	anything fails inside the first list     an error event has the reason
//
// A connection that breaks or stalls ends nothing, as long as the stream can open another.
type openWatch struct {
	source  Source
	opts    metav1.ListOptions
	status  *status
	refused *atomic.Pointer[error] // that of the ListWatch

	ctx    context.Context
	cancel context.CancelFunc
	events chan watch.Event

	accept   func() // closes accepted; it may be called again
	accepted chan struct{}
	ended    chan struct{}
	err      error // set before ended is closed

	listing bool // objects of a list have been sent, but not its end
}

func (lw *ListWatch) startWatch(ctx context.Context, s Source, opts metav1.ListOptions) (watch.Interface, error) {
	w := &openWatch{
		source: s, opts: opts, status: &lw.status, refused: &lw.refused,
		events: make(chan watch.Event, burst), accepted: make(chan struct{}), ended: make(chan struct{}),
	}
	w.accept = sync.OnceFunc(func() { close(w.accepted) })
	w.ctx, w.cancel = context.WithCancel(ctx)
	go w.run()
	select {
	case <-w.accepted:
	case <-w.ended:
	}
	if !w.isAccepted() {
		return nil, w.err
	}
	return w, nil
}

func (w *openWatch) ResultChan() <-chan watch.Event { return w.events }

// Stop waits until the stream has stopped.
func (w *openWatch) Stop() {
	w.cancel()
	<-w.ended
}

func (w *openWatch) isAccepted() bool {
	select {
	case <-w.accepted:
		return true
	default:
		return false
	}
}

func (w *openWatch) run() {
	defer close(w.ended)
	defer close(w.events)
	defer w.cancel()
	ctx := w.ctx
	if seconds := w.opts.TimeoutSeconds; seconds != nil && *seconds > 0 {
		var stopTimer context.CancelFunc
		ctx, stopTimer = context.WithTimeout(ctx, time.Duration(*seconds)*time.Second)
		defer stopTimer()
	}

	switch version := w.opts.ResourceVersion; {
	case w.opts.SendInitialEvents != nil:
		w.err = w.follow(ctx, "")
	case version == "" || version == "0":
		w.err = w.followDifferences(ctx)
	default:
		w.err = w.follow(ctx, version)
	}
	if ctx.Err() != nil && w.isAccepted() && !w.listing {
		w.status.paused()
		return
	}
	w.status.failed(w.err)
	if w.isAccepted() && isRefusal(w.err) {
		w.refused.Store(new(w.err))
	}
	if errors.Is(w.err, errListAgain) {
		w.accept() // as the API server does, which then sends the error as an event
	}
	if _, nextCallFails := errors.AsType[requestError](w.err); w.listing || !nextCallFails {
		_ = send(w.ctx, w.events, errorEvent(w.err))
	}
}

// follow starts with a list if the version is empty.
func (w *openWatch) follow(ctx context.Context, version string) error {
	backend := &strictBackend{Backend: countedBackend{w.source.backend(w.opts, false), w.status}, accept: w.accept, mayList: version == ""}
	r := &relay{to: w, status: w.status, prepare: func(it *item) { w.source.prepare(it, nil) }}
	return r.run(ctx, w.source.feed(backend, version), func(it *item) error {
		if it.Op != source.Failure {
			return r.observeHealth(it)
		}
		switch {
		case source.ClassOf(it.Err) == source.Expired || apierrors.IsResourceExpired(it.Err):
			return errListAgain
		case !w.isAccepted(), backend.open.Load() == 0 && utilnet.IsConnectionRefused(it.Err):
			return requestError{it.Err}
		default:
			return r.observeHealth(it)
		}
	})
}

// followDifferences is for a caller that cannot list again, and so needs dedup's table.
func (w *openWatch) followDifferences(ctx context.Context) error {
	backend := countedBackend{w.source.backend(w.opts, true), w.status}
	return kubestream.Pipeline[runtime.Object](backend).Each(ctx, func(ev stream.Event[runtime.Object]) error {
		if ev.Type == stream.Stale && !w.isAccepted() {
			return ev.Err
		}
		w.accept()
		switch ev.Type {
		case stream.Synced:
			w.status.synced()
		case stream.Stale:
			w.status.failed(ev.Err)
			w.stale(ev.Err)
		case stream.Added, stream.Modified, stream.Deleted, stream.Skipped:
			it := itemOf(ev)
			w.source.prepare(it, nil)
			w.status.count(it, false)
			return w.changed(it)
		}
		return nil
	})
}

func (w *openWatch) stale(err error) {
	utilruntime.HandleErrorWithContext(w.ctx, err, "Failed to watch", "resource", w.source.Resource.String())
}

func (w *openWatch) beginList() error {
	if w.listing {
		return errListAgain // the caller has a part of the void list
	}
	return nil
}

func (w *openWatch) listed(it *item) error {
	w.accept()
	w.listing = true
	if it.Err != nil {
		return unreadable(it) // the caller would think that the object does not exist
	}
	return send(w.ctx, w.events, watch.Event{Type: watch.Added, Object: it.Object})
}

func (w *openWatch) endList(version string) error {
	w.accept()
	w.listing = false
	return send(w.ctx, w.events, bookmark(w.source.Resource.Type, version, map[string]string{metav1.InitialEventsAnnotationKey: "true"}))
}

func (w *openWatch) changed(it *item) error {
	switch {
	case it.Op == source.Progress && !w.opts.AllowWatchBookmarks:
		return nil
	case it.Err == nil:
		return send(w.ctx, w.events, eventOf(it, w.source.Resource.Type))
	case it.Op == source.Delete:
		return fmt.Errorf("%w: %w", errListAgain, unreadable(it)) // only a list can take it out of the caller's store
	default:
		w.stale(unreadable(it))
		return nil
	}
}

// A requestError is that of a request which a stock client would have made too.
type requestError struct{ error }

func (e requestError) Unwrap() error { return e.error }

// A strictBackend ends its stream where a stock client would return to its caller.
type strictBackend struct {
	source.Backend[runtime.Object]
	accept  func()
	mayList bool
	open    atomic.Int32 // the number of open watches
}

func (b *strictBackend) List(ctx context.Context, req source.ListRequest, visit func(item) error) (source.Page, error) {
	if !b.mayList {
		return source.Page{}, &source.Error{Class: source.Fatal, Err: errListAgain}
	}
	page, err := b.Backend.List(ctx, req, visit)
	if err != nil {
		return page, fatal(ctx, err)
	}
	b.mayList = false
	return page, nil
}

func (b *strictBackend) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[runtime.Object], error) {
	w, err := b.Backend.Watch(ctx, req)
	switch {
	case err == nil:
		b.open.Add(1)
		b.accept()
		return strictWatcher{w, b}, nil
	case b.open.Load() > 0: // that watch still works
		return nil, err
	default:
		return nil, fatal(ctx, err)
	}
}

// fatal leaves the errors alone that the stream deals with by itself: a stall, a change of method, an expired version.
func fatal(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, source.ErrRenew) || source.ClassOf(err) == source.Expired || source.ClassOf(err) == source.Fatal {
		return err
	}
	return &source.Error{Class: source.Fatal, Err: requestError{err}}
}

type strictWatcher struct {
	source.Watcher[runtime.Object]
	backend *strictBackend
}

func (w strictWatcher) Close() {
	w.backend.open.Add(-1)
	w.Watcher.Close()
}
