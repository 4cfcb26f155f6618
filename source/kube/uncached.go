package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// An API server answers watches and nearly all lists from its watch cache. That cache can miss an
// event, and it keeps its objects when etcd is restored. This file has the reads that go past it.

var errCacheWrong = errors.New("the server's watch cache still has what a restore of etcd has undone: restart the API server")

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
	if req.Cursor, err = l.readVersion(ctx, "", false); err != nil {
		return "", err
	}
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
		if changed[key] = older(req.Cursor, item.Cursor); changed[key] {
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

// checkCache fails for as long as the server's cache has what a restore has undone. A list from etcd would not
// help, since the watch after it would come from that cache. The cache stays wrong even after etcd has passed its version.
func (l *lister[T]) checkCache(ctx context.Context) error {
	if l.undone == "" {
		return nil
	}
	cached, err := l.readVersion(ctx, "0", false)
	if err != nil {
		return err
	}
	rebuilt := older(cached, l.undone)
	if _, err = l.checkStore(ctx, cached, false); err == nil && !rebuilt {
		err = l.compareCache(ctx)
	}
	switch {
	case errors.Is(err, source.ErrRewound), errors.Is(err, errCacheWrong):
		return &source.Error{Class: source.Busy, Err: errCacheWrong}
	case err == nil:
		l.undone = ""
	}
	return err
}

// compareCache compares the versions of the objects in the cache with those in etcd.
func (l *lister[T]) compareCache(ctx context.Context) error {
	into := func(versions map[objectKey]string) func(source.Item[T]) error {
		return func(item source.Item[T]) error {
			if item.Op == source.Put {
				versions[objectKey{item.Namespace, item.Name}] = item.UID + " " + item.Cursor
			}
			return nil
		}
	}
	cached, stored := map[objectKey]string{}, map[objectKey]string{}
	fromCache := pageRequest{ListOptions: l.selection.options()}
	fromCache.ResourceVersion = "0"
	page, err := l.readPage(ctx, fromCache, into(cached))
	if err != nil {
		return err
	}
	err = l.listStoreAt(ctx, source.ListRequest{Cursor: page.ResourceVersion}, into(stored))
	if compacted := apierrors.IsResourceExpired(err) || apierrors.IsGone(err); err != nil && !compacted {
		return err // after a compaction, the objects that have not changed since are still worth comparing
	}
	if !maps.Equal(cached, stored) {
		return errCacheWrong
	}
	return nil
}

func rewound(version string) error {
	return &source.Error{Class: source.Expired, Err: fmt.Errorf("%w, to before %s", source.ErrRewound, version)}
}

// notUnderstood is true of the answers of a server that does not offer a kind of read.
func notUnderstood(err error) bool {
	return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
}
