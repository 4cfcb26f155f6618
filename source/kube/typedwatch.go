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
	w := &typedWatcher[T]{item: func(op source.Op, object runtime.Object) (source.Item[T], error) {
		return b.item(op, object, req.Unshared)
	}}
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.opening = open(func() (err error) {
		switch w.events, err = b.client.Watch(w.ctx, b.selection.watchOptions(req.Cursor, req.Timeout)); w.events.(type) {
		case nil:
			if err == nil {
				err = errors.New("the client returned neither a watch nor an error")
			}
		case *watch.RaceFreeFakeWatcher, *watch.FakeWatcher:
			// A fake watch ignores the timeout, so its silence would look like a stall.
			w.heartbeat, r.fake = time.Tick(req.Timeout), true
		}
		return classify(err)
	})
	if _, err := w.opening.awaitBriefly(req); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

type typedWatcher[T Object] struct {
	ctx     context.Context
	cancel  context.CancelFunc
	item    func(source.Op, runtime.Object) (source.Item[T], error)
	opening *opening

	// These are set once the watch is open.
	events    watch.Interface
	heartbeat <-chan time.Time
}

func (w *typedWatcher[T]) Close() {
	w.cancel()
	if w.opening.await() == nil {
		w.events.Stop()
	}
}

func (w *typedWatcher[T]) Next() (source.Item[T], error) {
	if err := w.opening.await(); err != nil {
		return source.Item[T]{}, err
	}
	select {
	case ev, open := <-w.events.ResultChan():
		switch {
		case w.ctx.Err() != nil:
		case !open:
			return source.Item[T]{}, io.EOF
		default:
			return w.convert(ev)
		}
	case <-w.heartbeat:
		return source.Item[T]{Op: source.Progress}, nil
	case <-w.ctx.Done():
	}
	return source.Item[T]{}, context.Cause(w.ctx)
}

func (w *typedWatcher[T]) convert(ev watch.Event) (source.Item[T], error) {
	switch ev.Type {
	case watch.Added, watch.Modified:
		return w.item(source.Put, ev.Object)
	case watch.Deleted:
		return w.item(source.Delete, ev.Object)
	case watch.Bookmark:
		version, _ := meta.NewAccessor().ResourceVersion(ev.Object)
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
