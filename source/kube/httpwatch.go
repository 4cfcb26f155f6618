package kube

import (
	"context"
	"errors"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// An httpWatcher is one watch request, which may begin with a streaming list.
type httpWatcher[T any] struct {
	run      *httpRun[T]
	exchange *exchange
	unbind   func() bool // parts the exchange from the context of List or Watch
	release  func()      // may be nil
	opening  *opening
	life     lifetime
	wanted   time.Duration // the lifetime that the stream asked for
	began    time.Time

	// These are set once the watch is open.
	answer
	held   bool // the headers came late
	events *wire.WatchReader
	items  *itemDecoder[T]

	cursor   string
	listing  bool      // a streaming list has not reached its closing bookmark
	streamed bool      // it began with a streaming list
	fruitful bool      // it has had an object
	renew    bool      // it should give way to a new watch
	beat     time.Time // when it opened, or had its last bookmark
	regular  bool      // that bookmark came within about a minute of the one before it, or of the start
	unpushed bool      // the last event was a bookmark, and nothing had arrived behind it
}

// watch opens a watch, or takes over the response of the streaming list that has just ended.
func (r *httpRun[T]) watch(ctx context.Context, req source.WatchRequest) (*httpWatcher[T], error) {
	w := r.parked
	if w != nil && w.cursor == req.Cursor && req.Timeout > time.Second {
		r.parked = nil
		w.bind(ctx)
	} else {
		r.dropParked()
		var err error
		if w, err = r.openWatch(ctx, req); err != nil {
			return nil, err
		}
	}
	if w.life.long {
		w.exchange.expectWithin(bookmarkPatience(r.run.StallTimeout))
	}
	w.wanted, w.cursor = req.Timeout, req.Cursor
	r.watching, r.earlier, r.overdue = w, req.Cursor, false
	return w, nil
}

func (r *httpRun[T]) openWatch(ctx context.Context, req source.WatchRequest) (*httpWatcher[T], error) {
	life := r.nextLifetime(req.Timeout)
	w := r.newWatcher(ctx, r.selection.watchOptions(req.Cursor, life.length), life, req.Unshared)
	late, err := w.opening.awaitBriefly(req)
	if err != nil {
		w.Close()
		return nil, err
	}
	if late && r.forStream() && w.exchange.connection() != nil && !r.route().buffers() {
		r.learn(func(route *route) { route.heldAt = time.Now() })
		if brief := r.nextLifetime(req.Timeout); r.route().buffers() && brief.length < life.length {
			r.logger().Warn("the watch's headers are late: if a proxy buffers responses, changes are delayed by several seconds")
			w.Close()
			w = r.newWatcher(ctx, r.selection.watchOptions(req.Cursor, brief.length), brief, req.Unshared)
		}
	}
	return w, nil
}

func (r *httpRun[T]) newWatcher(ctx context.Context, opts metav1.ListOptions, life lifetime, unshared bool) *httpWatcher[T] {
	streamed := opts.SendInitialEvents != nil
	w := &httpWatcher[T]{run: r, exchange: r.newExchange(context.WithoutCancel(ctx)), life: life, began: time.Now(), listing: streamed, streamed: streamed}
	w.bind(ctx)
	w.opening = open(func() (err error) {
		if w.answer, err = r.get(w.exchange, r.url, opts); err != nil {
			return err
		}
		w.held, w.beat = w.exchange.waiting.Silence() >= min(openWait, life.length/2), time.Now()
		w.exchange.waiting.Pause()
		w.events, w.items = wire.NewWatchReader(w.body, w.format), r.decoder(unshared)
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
	w.exchange.close()
	if w.opening.await() == nil {
		_ = w.body.Close()
	}
	if w.run.watching == w {
		w.run.watching = nil
	}
	if w.release != nil {
		w.release()
	}
}

func (w *httpWatcher[T]) Next() (source.Item[T], error) {
	if err := w.opening.await(); err != nil {
		return source.Item[T]{}, w.ended(err)
	}
	if w.renew {
		return source.Item[T]{}, w.ended(source.ErrRenew)
	}
	item, isBookmark, err := w.read()
	if err != nil {
		return item, w.ended(err)
	}
	w.run.earlier = item.Cursor
	if isBookmark {
		w.run.earlier = w.cursor
		if w.regular {
			w.exchange.waiting.Stop() // once bookmarks come they keep coming, so silence is now a stall
			// A streaming list was given time for the slowest list. That is longer than a watch should go without being authorized again.
			w.renew = w.streamed
		}
	}
	w.cursor = item.Cursor
	return item, nil
}

// ranItsTime allows for a server whose timer is a little early.
func (w *httpWatcher[T]) ranItsTime() bool { return time.Since(w.began) >= w.life.length*9/10 }

// ended learns from a watch that has stopped with err, and returns what the stream should be told.
func (w *httpWatcher[T]) ended(err error) error {
	r, age := w.run, time.Since(w.began)
	if !r.forStream() {
		return err
	}
	// Events that fill a proxy's buffer bring the headers with them, so prompt headers count only without events.
	if w.held {
		r.learn(func(route *route) { route.heldAt = time.Now() })
	} else if w.body != nil && !w.fruitful && errors.Is(err, io.EOF) && w.ranItsTime() {
		r.learn(func(route *route) { route.heldAt = time.Time{} })
	}
	if w.life.length > time.Second {
		r.heartbeats = w.multiplexed && w.regular && (w.life.long || w.began.Add(w.life.length).Sub(w.beat) > lastBookmarkLead)
	}
	if w.fruitful && !w.streamed || age >= streamPatience {
		r.failures = 0
	}

	switch class := source.ClassOf(err); {
	case errors.Is(err, source.ErrRenew):
		return err
	case errors.Is(err, errOverdue):
		r.overdue = true
		return source.ErrRenew
	case w.exchange.ctx.Err() != nil:
		return err
	case errors.Is(err, io.EOF):
		// A watch that ends much too late was held up by the reader, and the server may be another one by now.
		if w.life.length == w.wanted || !w.ranItsTime() || age > w.life.length+r.run.StallTimeout/4 {
			return io.EOF
		}
	case class != source.Lost && (class != source.Busy || w.body != nil):
		return err // a proxy's timeout breaks the response off, or gives an error in place of its headers
	case !r.noteCut(w.exchange.waiting.Silence()):
		return err
	}
	r.run.Alive()
	return source.ErrRenew
}
