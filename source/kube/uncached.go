package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// An API server answers watches and nearly all lists from its watch cache. That cache can miss an
// event, and it keeps its objects when etcd is restored. This file has the reads that go past it.

type objectKey struct{ namespace, name string }

// listStore lists the present state from etcd. The exact version zero means "now" to etcd, and the
// cache has no snapshot that old. The server refuses only its usual spelling, "0". The list is
// one response, since the cache would serve every later page.
func (l *lister[T]) listStore(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (string, error) {
	now := pageRequest{ListOptions: l.selection.options(), unshared: req.Unshared}
	now.ResourceVersion, now.ResourceVersionMatch = "00", metav1.ResourceVersionMatchExact
	page, err := l.readPage(ctx, now, visit)
	if !notUnderstood(err) {
		return page.ResourceVersion, err
	}
	// An exact version is the next best: before 1.34, and once the server has found its cache wrong, it reads etcd.
	head := l.checker.readVersion(ctx, consistently)
	if head.err != nil {
		return "", head.err
	}
	req.Cursor = head.version
	cursor, _, err := l.listPages(ctx, req, visit)
	return cursor, err
}

// listStoreAt lists the state that etcd had at req.Cursor. No request gives that for a whole collection. But
// the present state has every object that has not changed since, so the cache is needed only for the others.
func (l *lister[T]) listStoreAt(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) error {
	changed := map[objectKey]bool{} // for each object that etcd has now
	now, err := l.listStore(ctx, source.ListRequest{Unshared: req.Unshared}, func(item source.Item[T]) error {
		if item.Op != source.Put {
			return nil
		}
		key := objectKey{item.Namespace, item.Name}
		changed[key] = older(req.Cursor, item.Cursor)
		if changed[key] {
			return nil
		}
		return visit(item)
	})
	switch {
	case err != nil || now == req.Cursor:
		return err
	case older(now, req.Cursor):
		return rewound(req.Cursor)
	}
	_, _, err = l.listPages(ctx, req, func(item source.Item[T]) error {
		key := objectKey{item.Namespace, item.Name}
		switch hasChanged, exists := changed[key]; {
		case item.Op != source.Put:
			return nil
		case hasChanged:
			return visit(item)
		case exists:
			return nil
		default:
			// It was deleted since the cursor, or the cache has missed its deletion. An exact read of one key goes to etcd.
			one := pageRequest{ListOptions: l.selection.named(key.name), namespace: key.namespace, unshared: req.Unshared}
			one.ResourceVersion, one.ResourceVersionMatch = req.Cursor, metav1.ResourceVersionMatchExact
			_, err := l.readPage(ctx, one, visit)
			return err
		}
	})
	return err
}
