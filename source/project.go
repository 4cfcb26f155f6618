package source

import (
	"context"
	"errors"

	"github.com/kubestream/kubestream/internal/call"
)

// Project returns a backend whose objects are what convert makes of b's. It runs
// before dedup, so only the result is kept and compared: use it for derived state.
// Convert may be called concurrently, and must depend on nothing but its argument.
// The argument may share parts, such as probes, with other objects. To edit those in place,
// set Query.Unshared on a backend of package kube.
func Project[A, B any](b Backend[A], convert func(A) B) Backend[B] {
	if b == nil || convert == nil {
		return Invalid[B](errors.New("source: Project needs a backend and a function"))
	}
	return &projection[A, B]{from: b, convert: convert}
}

// projection implements every optional interface. It returns errors.ErrUnsupported if its backend lacks one.
type projection[A, B any] struct {
	from    Backend[A]
	convert func(A) B
	name    string // of convert, if it is one of this library's own
}

func (p *projection[A, B]) item(from *Item[A]) Item[B] {
	item := Item[B]{
		Op: from.Op, Cause: from.Cause, Namespace: from.Namespace, Name: from.Name,
		UID: from.UID, Cursor: from.Cursor, Err: from.Err,
	}
	if from.Err == nil && (from.Op == Put || from.Op == Delete) {
		item.Object = p.convert(from.Object)
	}
	return item
}

func (p *projection[A, B]) List(ctx context.Context, req ListRequest, visit func(Item[B]) error) (Page, error) {
	return p.from.List(call.Projected(ctx), req, func(item Item[A]) error { return visit(p.item(&item)) })
}

func (p *projection[A, B]) Watch(ctx context.Context, req WatchRequest) (Watcher[B], error) {
	return p.watcher(p.from.Watch(call.Projected(ctx), req))
}

func (p *projection[A, B]) StreamList(ctx context.Context, req WatchRequest) (Watcher[B], error) {
	if from, ok := p.from.(StreamLister[A]); ok {
		return p.watcher(from.StreamList(call.Projected(ctx), req))
	}
	return nil, errors.ErrUnsupported
}

func (p *projection[A, B]) Head(ctx context.Context) (string, error) {
	if from, ok := p.from.(Orderer); ok {
		return from.Head(ctx)
	}
	return "", errors.ErrUnsupported
}

func (p *projection[A, B]) Compare(a, b string) (int, error) {
	if from, ok := p.from.(Orderer); ok {
		return from.Compare(a, b)
	}
	return 0, errors.ErrUnsupported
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

// Named is for the ready-made backends of package kubestream, whose functions change only with the library's version.
func (p *projection[A, B]) Named(name string) Backend[B] {
	named := *p
	named.name = name
	return &named
}

func (p *projection[A, B]) Disconnect() {
	if from, ok := p.from.(Disconnecter); ok {
		from.Disconnect()
	}
}

func (p *projection[A, B]) watcher(from Watcher[A], err error) (Watcher[B], error) {
	if err != nil || from == nil {
		return nil, err
	}
	return projectedWatcher[A, B]{from, p}, nil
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
