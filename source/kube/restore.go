package kube

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// When etcd is restored under a running API server, the server's watch cache keeps what was undone, even
// after etcd has passed its version. A list from etcd would not help, since the watch after it would come
// from that cache. So the stream waits until the cache is right, which takes a restart of the server.

var errCacheWrong = &source.Error{
	Class: source.Busy,
	Err:   errors.New("the server's watch cache still has what a restore of etcd has undone: restart the API server"),
}

// An objectVersion tells the states of an object apart. It is zero for an object that does not exist.
type objectVersion struct{ uid, version string }

// checkCache fails for as long as the server's cache has what a restore has undone.
func (l *lister[T]) checkCache(ctx context.Context) error {
	undone := l.checker.undone
	if undone == "" {
		return nil
	}
	// The wait may take hours. One object that differs is enough to go on waiting.
	if l.witness != nil {
		switch differs, err := l.cacheDiffersAt(ctx, *l.witness); {
		case err != nil:
			return err
		case differs:
			return errCacheWrong
		}
		l.witness = nil
	}

	cached := l.checker.readVersion(ctx, fromCache)
	if cached.err != nil {
		return cached.err
	}
	switch stored := l.checker.readStore(ctx, cached.version); {
	case isRewound(stored.err):
		return errCacheWrong
	case stored.err != nil:
		return stored.err
	}
	if rebuilt := older(cached.version, undone); !rebuilt {
		if err := l.findWitness(ctx); err != nil {
			return err
		}
	}
	l.checker.undone = ""
	return nil
}

// findWitness compares the cache with etcd. If an object differs, it remembers that one, and returns errCacheWrong.
func (l *lister[T]) findWitness(ctx context.Context) error {
	cached, stored := map[objectKey]objectVersion{}, map[objectKey]objectVersion{}
	all := pageRequest{ListOptions: l.selection.options()}
	all.ResourceVersion = fromCache.version
	page, err := l.readPage(ctx, all, collectVersions[T](cached))
	if err != nil {
		return err
	}
	if _, err := l.listStore(ctx, source.ListRequest{}, collectVersions[T](stored)); err != nil {
		return err
	}

	// An object may also differ because it was written between the two lists.
	for key, now := range stored {
		if now != cached[key] && !older(page.ResourceVersion, now.version) {
			l.witness = &key
			return errCacheWrong
		}
	}
	for key := range cached {
		if _, exists := stored[key]; exists {
			continue
		}
		switch differs, err := l.cacheDiffersAt(ctx, key); {
		case err != nil:
			return err
		case differs:
			l.witness = &key
			return errCacheWrong
		}
	}
	return nil
}

// cacheDiffersAt reads one object from the cache, and then from etcd as it was at the cache's version.
func (l *lister[T]) cacheDiffersAt(ctx context.Context, key objectKey) (bool, error) {
	cached, stored := map[objectKey]objectVersion{}, map[objectKey]objectVersion{}
	one := pageRequest{ListOptions: l.selection.named(key.name), namespace: key.namespace}
	one.ResourceVersion = fromCache.version
	page, err := l.readPage(ctx, one, collectVersions[T](cached))
	if err != nil {
		return false, err
	}
	one.ResourceVersion, one.ResourceVersionMatch = page.ResourceVersion, metav1.ResourceVersionMatchExact
	_, err = l.readPage(ctx, one, collectVersions[T](stored))
	if notUnderstood(err) { // etcd has compacted that version, so its present one has to do
		one.ResourceVersionMatch, one.Limit = "", 1
		_, err = l.readPage(ctx, one, collectVersions[T](stored))
	}
	if tooLarge(err) {
		return true, nil
	}
	return cached[key] != stored[key], err
}

func collectVersions[T any](versions map[objectKey]objectVersion) func(source.Item[T]) error {
	return func(item source.Item[T]) error {
		if item.Op == source.Put {
			versions[objectKey{item.Namespace, item.Name}] = objectVersion{item.UID, item.Cursor}
		}
		return nil
	}
}
