package informer

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/source"
)

type (
	item    = source.Item[runtime.Object]
	watcher = source.Watcher[runtime.Object]
)

// editing is source.Project for a function that can fail. The stream then skips that object.
// Unlike Project, it leaves it to the query to say whether the objects are shared.
type editing struct {
	source.Backend[runtime.Object]
	change func(runtime.Object) (runtime.Object, error)
}

func (e editing) apply(it item) item {
	if it.Err == nil && (it.Op == source.Put || it.Op == source.Delete) {
		it.Object, it.Err = e.change(it.Object)
	}
	return it
}

func (e editing) List(ctx context.Context, req source.ListRequest, visit func(item) error) (source.Page, error) {
	return e.Backend.List(ctx, req, func(it item) error { return visit(e.apply(it)) })
}

func (e editing) Watch(ctx context.Context, req source.WatchRequest) (watcher, error) {
	w, err := e.Backend.Watch(ctx, req)
	if err != nil {
		return nil, err
	}
	return editingWatcher{w, e}, nil
}

type editingWatcher struct {
	watcher
	editing editing
}

func (w editingWatcher) Next() (item, error) {
	it, err := w.watcher.Next()
	return w.editing.apply(it), err
}
