package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
)

const (
	// absent is the name of an object or a namespace that is not expected to exist.
	absent = "kubestream-no-such-object"

	// headPatience is how long the server has to tell its version.
	headPatience = 20 * time.Second

	// hastyHeadPatience is how long it has at first after such a read went unanswered. The next
	// connection may lead to the same broken replica, and should then be left soon.
	hastyHeadPatience = 5 * time.Second

	// proofRetry is the least wait before a health check that met an overloaded server is made again.
	proofRetry = 5 * time.Second
)

// readVersion lists one key that should not exist, and returns the version of the answer.
//
//	from     is read                                           and gives
//	""       consistently, which brings the cache up to date   the newer of etcd's version and the cache's
//	"0"      from the cache                                    the cache's version
//	other    from etcd, which must have reached that version   etcd's version
//
// The query's own selectors stay, since rights may be tied to them.
func (l *lister[T]) readVersion(ctx context.Context, from string, proof bool) (string, error) {
	req := pageRequest{ListOptions: l.selection.named(absent), proof: proof}
	req.Limit, req.ResourceVersion = 1, from
	if l.selection.Namespace == "" && !l.clusterScoped {
		// The server finds an object by its name only within a namespace, and otherwise scans the whole collection.
		narrowed := req
		narrowed.namespace = absent
		if page, err := l.readPage(ctx, narrowed, nil); !apierrors.IsNotFound(err) && !apierrors.IsBadRequest(err) {
			return page.ResourceVersion, err
		}
	}
	page, err := l.readPage(ctx, req, nil)
	l.clusterScoped = l.clusterScoped || err == nil
	return page.ResourceVersion, err
}

// checkStore makes sure that the server can read etcd, and that etcd has not gone back to before version. It returns etcd's version.
func (l *lister[T]) checkStore(ctx context.Context, version string, proof bool) (stored string, err error) {
	if _, unordered := CompareCursors(version, version); unordered != nil {
		return l.readVersion(ctx, "", proof)
	}
	if stored, err = l.readVersion(ctx, version, proof); notUnderstood(err) {
		stored, err = l.readVersion(ctx, "", proof)
	}
	if apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) || err == nil && older(stored, version) {
		l.undone = version
		return "", rewound(version)
	}
	return stored, err
}

// head is [source.Abilities.Head].
func (l *lister[T]) head(ctx context.Context, cursor string) (string, error) {
	head, err := l.readVersionInTime(ctx, "")
	switch {
	case forbidden(err):
		return "", nil // watching may be allowed all the same; if not, the watch will say so
	case older(head, cursor):
		l.undone = cursor
	}
	return head, err
}

// lags is [source.Abilities.Lags]. Before 1.31 a consistent read does not move the cache on, so the cache of a quiet resource often seems to lag.
func (l *lister[T]) lags(ctx context.Context, head string) (bool, error) {
	cached, err := l.readVersionInTime(ctx, "0")
	return older(cached, head), err
}

func (l *lister[T]) readVersionInTime(ctx context.Context, from string) (string, error) {
	patience := headPatience
	if l.silentHeads > 0 {
		patience = hastyHeadPatience << min(l.silentHeads-1, 10)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%w for %v", source.ErrStalled, patience))
	defer cancel()

	version, err := l.readVersion(ctx, from, false)
	if err == nil {
		l.silentHeads = 0
	} else if ctx.Err() != nil {
		if l.silentHeads++; !errors.Is(err, context.Cause(ctx)) {
			err = context.Cause(ctx)
		}
	}
	return version, err
}

// proveStore makes one health check, and returns etcd's version. A server under load is asked
// again for as long as ctx allows, since a few refusals are no reason to give up a watch that works.
func (l *lister[T]) proveStore(ctx context.Context, cursor string) (string, error) {
	for {
		stored, err := l.checkStore(ctx, cursor, true)
		if !overloaded(err) {
			if err != nil && ctx.Err() != nil {
				l.silentHeads = 1
			}
			return stored, err
		}
		failure, _ := errors.AsType[*source.Error](err)
		if pipe.Sleep(ctx, max(failure.RetryAfter, proofRetry)) != nil {
			return "", err
		}
	}
}
