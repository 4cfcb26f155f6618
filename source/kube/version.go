package kube

import (
	"context"
	"fmt"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
)

// This file has the reads of one key that tell a version. Each costs the server one seat.

// absent is the name of an object or a namespace that is not expected to exist.
const absent = "kubestream-no-such-object"

// A versionRead is the version and the match of a list request. They decide who answers it.
type versionRead struct {
	version string
	match   metav1.ResourceVersionMatch
}

var (
	// consistently gives the newer of etcd's version and the cache's. Since 1.31 it brings the cache up to date.
	consistently = versionRead{}

	// fromCache gives the cache's version.
	fromCache = versionRead{version: "0"}
)

// fromStoreSince gives etcd's version, and fails at once if that is before version.
func fromStoreSince(version string) versionRead { return versionRead{version: version} }

// fromCacheSince gives the cache's version, and fails after three seconds if that stays before version.
func fromCacheSince(version string) versionRead {
	return versionRead{version, metav1.ResourceVersionMatchNotOlderThan}
}

// readVersion lists one key that should not exist. The query's own selectors stay, since rights may be tied to them.
func (c *checker) readVersion(ctx context.Context, how versionRead) reading {
	r := reading{at: time.Now()}
	req := pageRequest{ListOptions: c.selection.named(absent), extra: true, connected: func(conn net.Conn) { r.conn = conn }}
	req.Limit, req.ResourceVersion, req.ResourceVersionMatch = 1, how.version, how.match
	if c.selection.Namespace == "" && !c.clusterScoped.Load() {
		// The server finds an object by its name only within a namespace, and otherwise scans the whole collection.
		narrowed := req
		narrowed.namespace = absent
		page, err := c.readPage(ctx, narrowed)
		if !apierrors.IsNotFound(err) && !apierrors.IsBadRequest(err) {
			r.version, r.err = page.ResourceVersion, err
			return r
		}
	}
	page, err := c.readPage(ctx, req)
	if err == nil {
		c.clusterScoped.Store(true)
	}
	r.version, r.err = page.ResourceVersion, err
	return r
}

// readStore reads etcd's version. It fails with [source.ErrRewound] if that is before the given one.
func (c *checker) readStore(ctx context.Context, version string) reading {
	if !ordered(version) {
		return c.readVersion(ctx, consistently)
	}
	r := c.readVersion(ctx, fromStoreSince(version))
	if notUnderstood(r.err) {
		r = c.readVersion(ctx, consistently)
	}
	if tooLarge(r.err) || r.err == nil && older(r.version, version) {
		r.err = rewound(version)
	}
	return r
}

func rewound(version string) error {
	return &source.Error{Class: source.Expired, Unconfirmed: true, Err: fmt.Errorf("%w, to before %s", source.ErrRewound, version)}
}

func tooLarge(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

// notUnderstood is true of the answers of a server that does not offer a kind of read.
func notUnderstood(err error) bool {
	return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
}
