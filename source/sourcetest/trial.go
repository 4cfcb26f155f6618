package sourcetest

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
)

// A trial is one test of the suite. Its helpers end the test if they fail.
type trial[T any] struct {
	t   *testing.T
	ctx context.Context
	h   Harness[T]
}

func (tr *trial[T]) must(what string, err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatalf("%s: %v", what, err)
	}
}

func (tr *trial[T]) skipIf(lacking bool, ability string) {
	tr.t.Helper()
	if lacking {
		tr.t.Skip("this needs " + ability)
	}
}

// returns gives up on a call that outlives the trial, as one that ignores its context would.
func (tr *trial[T]) returns(what string, call func()) {
	tr.t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		call()
	}()
	select {
	case <-done:
	case <-tr.ctx.Done():
		tr.t.Fatalf("%s has not returned within the test's timeout of %v", what, tr.h.Timeout)
	}
}

func (tr *trial[T]) put(name, group, value string) {
	tr.t.Helper()
	tr.must("put "+name, tr.h.Put(tr.ctx, Object{Name: name, Group: group, Value: value}))
}

func (tr *trial[T]) delete(name string) {
	tr.t.Helper()
	tr.must("delete "+name, tr.h.Delete(tr.ctx, name))
}

func (tr *trial[T]) open(groups ...string) source.Backend[T] { return tr.h.Open(groups...) }

// spell gives "a=1" for a Put, and "-a" for a Delete. It is called only once all the
// items have been read, so a state that aliases a buffer shows.
func (tr *trial[T]) spell(items []source.Item[T]) []string {
	tr.t.Helper()
	var words []string
	for _, item := range items {
		if item.Op == source.Delete {
			words = append(words, "-"+item.Name)
			continue
		}
		tr.must("the state of "+item.Name, item.Err)
		words = append(words, item.Name+"="+tr.h.Value(item.Object))
	}
	return words
}

// page ignores Progress and starts again on request, as a stream does.
func (tr *trial[T]) page(b source.Backend[T], req source.ListRequest) (items []source.Item[T], page source.Page, err error) {
	tr.t.Helper()
	tr.returns("List", func() {
		for err = source.ErrRenew; errors.Is(err, source.ErrRenew) && tr.ctx.Err() == nil; {
			items = nil
			page, err = b.List(tr.ctx, req, func(item source.Item[T]) error {
				if item.Op != source.Progress {
					items = append(items, item)
				}
				return nil
			})
		}
	})
	return items, page, err
}

// list expects the present to be exactly want, and returns its cursor.
func (tr *trial[T]) list(b source.Backend[T], want ...string) (cursor string) {
	tr.t.Helper()
	items, page, err := tr.page(b, source.ListRequest{})
	tr.must("List", err)
	if page.Cursor == "" && !tr.h.NoHistory {
		tr.t.Fatal("the list has no cursor; if the backend has none, set NoHistory")
	}
	tr.expectSet(items, want...)
	return page.Cursor
}

func (tr *trial[T]) expectSet(items []source.Item[T], want ...string) {
	tr.t.Helper()
	if got := slices.Sorted(slices.Values(tr.spell(items))); !slices.Equal(got, want) {
		tr.t.Fatalf("the list has %q, want %q", got, want)
	}
}

// A watch is closed with its trial, if not before.
type watch[T any] struct {
	*trial[T]
	watcher source.Watcher[T]
	cancel  context.CancelFunc
	usable  bool // it is neither closed nor inside Next
}

type opener[T any] func(context.Context, source.WatchRequest) (source.Watcher[T], error)

func (tr *trial[T]) tryWatch(open opener[T], req source.WatchRequest) (w *watch[T], err error) {
	tr.t.Helper()
	ctx, cancel := context.WithCancel(tr.ctx)
	w = &watch[T]{trial: tr, cancel: cancel}
	tr.t.Cleanup(w.close)
	tr.returns("opening a watch", func() { w.watcher, err = open(ctx, req) })
	w.usable = err == nil
	return w, err
}

// from asks for a watch that outlasts the trial.
func (tr *trial[T]) from(cursor string) source.WatchRequest {
	return source.WatchRequest{Cursor: cursor, Timeout: tr.h.Timeout + time.Minute}
}

func (tr *trial[T]) watch(b source.Backend[T], cursor string) *watch[T] {
	tr.t.Helper()
	w, err := tr.tryWatch(b.Watch, tr.from(cursor))
	tr.must("Watch", err)
	return w
}

func (w *watch[T]) close() {
	w.cancel()
	if w.usable {
		w.usable = false
		w.watcher.Close()
	}
}

func (w *watch[T]) next() (item source.Item[T], err error) {
	w.t.Helper()
	w.usable = false
	w.returns("Next", func() { item, err = w.watcher.Next() })
	w.usable = true
	return item, err
}

// news returns the next item that is not Progress.
func (w *watch[T]) news() (source.Item[T], error) {
	w.t.Helper()
	for {
		if item, err := w.next(); err != nil || item.Op != source.Progress {
			return item, err
		}
	}
}

func (w *watch[T]) change() source.Item[T] {
	w.t.Helper()
	item, err := w.news()
	switch {
	case errors.Is(err, io.EOF):
		w.t.Fatal("the watch has ended before its timeout")
	case err != nil:
		w.t.Fatalf("Next: %v", err)
	case item.Op != source.Put && item.Op != source.Delete:
		w.t.Fatalf("the watch yields an item with the Op %d", item.Op)
	case item.Cursor == "" && !w.h.NoHistory:
		w.t.Fatalf("the change of %s has no cursor; if the backend has none, set NoHistory", item.Name)
	}
	return item
}

// expect reads the next changes, which must be want.
func (w *watch[T]) expect(want ...string) []source.Item[T] {
	w.t.Helper()
	var items []source.Item[T]
	defer func() {
		if len(items) < len(want) {
			w.t.Logf("the watch had %d of the changes %q", len(items), want)
		}
	}()
	for range want {
		items = append(items, w.change())
	}
	if got := w.spell(items); !slices.Equal(got, want) {
		w.t.Fatalf("the watch has %q, want %q", got, want)
	}
	return items
}
