package source_test

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
)

// flags is a backend for a service of feature flags. It has a snapshot and a
// feed of changes, but no history, so it gives no cursors: each reconnection lists again.
type flags struct {
	snapshot func() map[string]bool
	changes  <-chan flagChange
}

type flagChange struct {
	name        string
	on, removed bool
}

func (f flags) List(_ context.Context, req source.ListRequest, visit func(source.Item[bool]) error) (source.Page, error) {
	if req.Cursor != "" {
		return source.Page{}, &source.Error{Class: source.Expired, Err: fmt.Errorf("no history reaches %q", req.Cursor)}
	}
	for name, on := range f.snapshot() {
		if err := visit(source.Item[bool]{Op: source.Put, Name: name, Object: on}); err != nil {
			return source.Page{}, err
		}
	}
	return source.Page{}, nil
}

func (f flags) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[bool], error) {
	return flagWatcher{ctx, f.changes, time.NewTicker(req.Timeout)}, nil
}

type flagWatcher struct {
	ctx       context.Context
	changes   <-chan flagChange
	heartbeat *time.Ticker
}

func (w flagWatcher) Next() (source.Item[bool], error) {
	select {
	case change, open := <-w.changes:
		switch {
		case !open:
			return source.Item[bool]{}, io.EOF
		case change.removed:
			return source.Item[bool]{Op: source.Delete, Name: change.name}, nil
		}
		return source.Item[bool]{Op: source.Put, Name: change.name, Object: change.on}, nil
	case <-w.heartbeat.C: // without it, quiet would count as a stall
		return source.Item[bool]{Op: source.Progress}, nil
	case <-w.ctx.Done():
		return source.Item[bool]{}, context.Cause(w.ctx)
	}
}

func (w flagWatcher) Close() { w.heartbeat.Stop() }

// A backend need not be Kubernetes. List and Watch are enough to get ordering, dedup, retries and stall detection.
func Example_backend() {
	changes := make(chan flagChange, 3)
	backend := flags{func() map[string]bool { return map[string]bool{"search": true, "dark-mode": false} }, changes}
	changes <- flagChange{name: "search", on: true} // no change, so no event
	changes <- flagChange{name: "dark-mode", on: true}
	changes <- flagChange{name: "search", removed: true}

	s := kubestream.Pipeline(backend).Start(context.Background())
	defer s.Close()
	for range 5 {
		if ev := <-s.Events(); ev.Type.IsChange() {
			fmt.Println(ev, ev.Object)
		}
	}
	// Output:
	// added dark-mode false
	// added search true
	// modified dark-mode true
	// deleted search (removed) true
}
