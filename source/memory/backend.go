package memory

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/kubestream/kubestream/source"
)

// Backend returns a backend over the objects that match accepts, or over all objects if match
// is nil. It acts as a selector does: an object that stops matching is deleted.
func (c *Collection[T]) Backend(match func(T) bool) source.Backend[T] {
	return &backend[T]{collection: c, match: match}
}

type backend[T any] struct {
	collection *Collection[T]
	match      func(T) bool
}

func (b *backend[T]) selects(o *object[T]) bool {
	return o != nil && (b.match == nil || b.match(o.value))
}

func (b *backend[T]) List(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (source.Page, error) {
	req.Run.Use(b.abilities())
	b.collection.awaitLoaded(ctx)
	objects, version, err := b.collection.at(req.Cursor)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return source.Page{}, err
	}
	byKey := func(x, y key) int { return cmp.Or(cmp.Compare(x.namespace, y.namespace), cmp.Compare(x.name, y.name)) }
	for _, k := range slices.SortedFunc(maps.Keys(objects), byKey) {
		if b.selects(objects[k]) {
			if err := visit(item(source.Put, k, objects[k], "")); err != nil {
				return source.Page{}, err
			}
		}
	}
	return source.Page{Cursor: strconv.Itoa(version)}, nil
}

// at returns the objects as they were at cursor, or as they are if it is empty.
func (c *Collection[T]) at(cursor string) (map[key]*object[T], int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	version, later, err := c.locate(cursor)
	if err != nil {
		return nil, 0, err
	}
	objects := maps.Clone(c.objects)
	for _, w := range slices.Backward(later) {
		set(objects, w.key, w.before)
	}
	return objects, version, nil
}

// locate checks that a request for cursor can be served, and returns the writes after it.
func (c *Collection[T]) locate(cursor string) (version int, later []write[T], err error) {
	if c.failure != nil {
		return 0, nil, c.failure
	}
	version = c.version()
	if cursor != "" {
		version, err = parse(cursor)
		if err != nil {
			return 0, nil, err
		}
	}
	later, err = c.since(version)
	return version, later, err
}

func (b *backend[T]) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	req.Run.Use(b.abilities())
	b.collection.mu.Lock()
	defer b.collection.mu.Unlock()
	version, _, err := b.collection.locate(req.Cursor)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	w := &watcher[T]{backend: b, ctx: ctx, version: version, cuts: b.collection.cuts}
	if req.Timeout > 0 {
		w.timeout = time.After(req.Timeout)
	}
	return w, nil
}

func (b *backend[T]) abilities() source.Abilities {
	return source.Abilities{Compare: compare, Head: b.head}
}

func (b *backend[T]) head(context.Context, string) (string, error) {
	b.collection.mu.Lock()
	defer b.collection.mu.Unlock()
	return strconv.Itoa(b.collection.version()), b.collection.failure
}

func compare(a, b string) (int, error) {
	x, errA := parse(a)
	y, errB := parse(b)
	return cmp.Compare(x, y), cmp.Or(errA, errB)
}

func parse(cursor string) (int, error) {
	version, err := strconv.Atoi(cursor)
	if err != nil {
		return 0, &source.Error{Class: source.Refused, Err: fmt.Errorf("%q is not a cursor of this collection", cursor)}
	}
	return version, nil
}

func item[T any](op source.Op, k key, o *object[T], cursor string) source.Item[T] {
	return source.Item[T]{Op: op, Namespace: k.namespace, Name: k.name, UID: o.uid, Object: o.value, Cursor: cursor}
}

type watcher[T any] struct {
	*backend[T]
	ctx     context.Context
	timeout <-chan time.Time
	version int
	cuts    int
}

func (w *watcher[T]) Next() (source.Item[T], error) {
	for w.ctx.Err() == nil {
		next, changed, err := w.poll()
		if err != nil {
			return source.Item[T]{}, err
		}
		if changed == nil {
			return w.itemFor(next), nil
		}
		select {
		case <-changed:
		case <-w.timeout:
			return source.Item[T]{}, io.EOF
		case <-w.ctx.Done():
		}
	}
	return source.Item[T]{}, context.Cause(w.ctx)
}

// poll takes the next write, or returns a channel that is closed when there may be one.
func (w *watcher[T]) poll() (next write[T], changed <-chan struct{}, err error) {
	c := w.collection
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cuts != w.cuts {
		return next, nil, c.cutBy
	}
	later, err := c.since(w.version)
	if err != nil {
		return next, nil, err
	}
	if len(later) > 0 {
		w.version++
		return later[0], nil, nil
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return next, c.changed, nil
}

func (w *watcher[T]) itemFor(next write[T]) source.Item[T] {
	cursor := strconv.Itoa(w.version)
	switch {
	case w.selects(next.after):
		return item(source.Put, next.key, next.after, cursor)
	case w.selects(next.before):
		return item(source.Delete, next.key, next.before, cursor)
	default:
		return source.Item[T]{Op: source.Progress, Cursor: cursor}
	}
}

func (*watcher[T]) Close() {}
