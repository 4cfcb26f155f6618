package source

import (
	"context"
	"reflect"

	"github.com/kubestream/kubestream/internal/pipe"
)

// Project returns a backend whose objects are what convert makes of b's. It runs
// before dedup, so only the result is kept and compared: use it for derived state.
// Convert may be called concurrently, and must depend on nothing but its argument.
// It may edit the argument, which b is asked to share with no other object.
func Project[A, B any](b Backend[A], convert func(A) B) Backend[B] {
	pipe.NotNil("source.Project", b == nil || convert == nil)
	return &projection[A, B]{from: b, convert: convert}
}

// ProjectAs is [Project] for a function that does not edit its argument, which lets b's objects share their
// equal parts. The name stands for the function in a checkpoint, which can then resume without a list.
// Give the function a new name whenever you change its results.
func ProjectAs[A, B any](b Backend[A], name string, convert func(A) B) Backend[B] {
	pipe.NotNil("source.ProjectAs", b == nil || convert == nil)
	return &projection[A, B]{from: b, convert: convert, name: name}
}

type projection[A, B any] struct {
	from    Backend[A]
	convert func(A) B
	name    string // of convert; empty for Project
}

func (p *projection[A, B]) item(from *Item[A]) Item[B] {
	item := Item[B]{
		Op: from.Op, Cause: from.Cause, Created: from.Created, Namespace: from.Namespace, Name: from.Name,
		UID: from.UID, Cursor: from.Cursor, Err: from.Err,
	}
	if from.Err == nil && (from.Op == Put || from.Op == Delete && !isZero(from.Object)) {
		item.Object = p.convert(from.Object)
	}
	return item
}

func (p *projection[A, B]) mayEdit() bool { return p.name == "" }

// isZero is true of the object of a Delete that has only a name.
func isZero[T any](object T) bool { return reflect.ValueOf(&object).Elem().IsZero() }

func (p *projection[A, B]) List(ctx context.Context, req ListRequest, visit func(Item[B]) error) (Page, error) {
	req.Unshared = req.Unshared || p.mayEdit()
	return p.from.List(ctx, req, func(item Item[A]) error { return visit(p.item(&item)) })
}

func (p *projection[A, B]) Watch(ctx context.Context, req WatchRequest) (Watcher[B], error) {
	req.Unshared = req.Unshared || p.mayEdit()
	from, err := p.from.Watch(ctx, req)
	if err != nil || from == nil {
		return nil, err
	}
	return projectedWatcher[A, B]{from, p}, nil
}

// Describe leaves the Query out unless the function has a name, since nothing else shows that it is still the same one.
func (p *projection[A, B]) Describe() (d Description) {
	if from, ok := p.from.(Describer); ok {
		d = from.Describe()
	}
	if p.name == "" {
		d.Query = ""
	} else if d.Query != "" {
		d.Query += " as " + p.name
	}
	return d
}

type projectedWatcher[A, B any] struct {
	Watcher[A]
	projection *projection[A, B]
}

func (w projectedWatcher[A, B]) Next() (Item[B], error) {
	item, err := w.Watcher.Next()
	if err != nil {
		return Item[B]{}, err
	}
	return w.projection.item(&item), nil
}
