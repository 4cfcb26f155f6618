package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubestream/kubestream/source"
)

func (b *typedBackend[T, L]) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	r := b.runOf(req.Run)
	length, long := lengthOf(req)
	opts := b.selection.watchOptions(req.Cursor, length)
	w := &typedWatcher[T]{run: req.Run, bookmarks: &r.checker.bookmarks, timing: r.route.newTiming(opts), version: req.Cursor, long: long}
	w.timing.short = !long
	w.item = func(op source.Op, object runtime.Object) (source.Item[T], error) {
		return b.item(op, object, req.Unshared)
	}
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.opening = open(func() (err error) {
		w.events, err = b.client.Watch(w.ctx, opts)
		w.timing.headersAt = time.Now()
		switch w.events.(type) {
		case nil:
			if err == nil {
				err = errors.New("the client returned neither a watch nor an error")
			}
		case *watch.RaceFreeFakeWatcher, *watch.FakeWatcher:
			// A fake watch ignores the timeout, so its silence would look like a stall.
			w.heartbeat, w.long = time.Tick(req.Timeout), false
			r.fake.Store(true)
		}
		return classify(err)
	})
	if err := w.opening.awaitBriefly(req); err != nil {
		w.Close()
		return nil, err
	}
	if req.Lifetime > 0 {
		r.route.addWatch(openWatch{opening: w.opening})
	}
	// Two watches of a fake would not bring the same events.
	req.Run.Use(source.Abilities{Overlap: !r.fake.Load()})
	return w, nil
}

// watchNothing fails if the server refuses a watch.
func (b *typedBackend[T, L]) watchNothing(ctx context.Context) error {
	events, err := b.client.Watch(ctx, b.selection.watchOfNothing())
	if events != nil {
		events.Stop()
	}
	return classify(err)
}

type typedWatcher[T Object] struct {
	ctx     context.Context
	cancel  context.CancelFunc
	item    func(source.Op, runtime.Object) (source.Item[T], error)
	opening *opening

	run       *source.Run
	bookmarks *bookmarkLog
	timing    watchTiming
	version   string // of the last event, or else where the watch began

	// These are set once the watch is open.
	long      bool // the stream probes it when it is silent
	events    watch.Interface
	heartbeat <-chan time.Time
}

func (w *typedWatcher[T]) Close() {
	w.cancel()
	if w.opening.await() == nil {
		w.events.Stop()
	}
	w.timing.route.removeWatch(w.opening)
}

func (w *typedWatcher[T]) Next() (source.Item[T], error) {
	if err := w.opening.await(); err != nil {
		return source.Item[T]{}, err
	}
	for {
		w.timing.beginWait()
		select {
		case ev, open := <-w.events.ResultChan():
			switch {
			case w.ctx.Err() != nil:
				return source.Item[T]{}, context.Cause(w.ctx)
			case !open:
				w.timing.endWait(io.EOF)
				return source.Item[T]{}, io.EOF
			}
			w.timing.endWait(nil)
			w.timing.afterBookmark = ev.Type == watch.Bookmark
			item, err := w.convert(ev)
			// Nothing shows which replica a health check reaches. A bookmark that stands still might
			// come from one that has lost etcd, so it is left out, and the stream sends a probe.
			stands := ev.Type == watch.Bookmark && w.long && !older(w.version, item.Cursor)
			if !stands {
				w.version = item.Cursor
				return item, err
			}
			w.run.Alive()
		case <-w.heartbeat:
			return source.Item[T]{Op: source.Progress}, nil
		case <-w.ctx.Done():
			return source.Item[T]{}, context.Cause(w.ctx)
		}
	}
}

func (w *typedWatcher[T]) convert(ev watch.Event) (source.Item[T], error) {
	switch ev.Type {
	case watch.Added, watch.Modified:
		item, err := w.item(source.Put, ev.Object)
		item.Created = ev.Type == watch.Added
		return item, err
	case watch.Deleted:
		return w.item(source.Delete, ev.Object)
	case watch.Bookmark:
		version, _ := meta.NewAccessor().ResourceVersion(ev.Object)
		w.bookmarks.note(version)
		return source.Item[T]{Op: source.Progress, Cursor: version}, nil
	default:
		err := apierrors.FromObject(ev.Object)
		if _, ok := errors.AsType[*apierrors.UnexpectedObjectError](err); ok {
			// Its text would show the whole object.
			return source.Item[T]{}, fmt.Errorf("the watch sent a %T in an event of type %.20q", ev.Object, ev.Type)
		}
		return source.Item[T]{}, classify(err)
	}
}
