package kube

import (
	"cmp"
	"context"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A proof is one health check. It serves all the streams that watch the same resource over the same
// connection. They have identical configs, or they would not share the connection. Other resources
// may be in another etcd, or even on another server behind this one.
type proof struct {
	askedAt time.Time
	done    chan struct{} // closed once the rest is set
	stored  string        // etcd's version
	conn    net.Conn
	err     error
}

// prove is [source.Abilities.Prove]. The check goes over the connection of the watch,
// since another connection might lead to another replica.
func (r *httpRun[T]) prove(ctx context.Context, cursor string, since time.Time) (time.Time, error) {
	w := r.watching
	if w != nil && !w.multiplexed {
		return time.Time{}, nil // an HTTP/1.1 connection is free only between two watches
	}
	l, _, err := r.acquire(w != nil)
	if err != nil {
		return time.Time{}, err
	}
	beside := func(p *proof) bool { return w == nil || p.conn == w.exchange.connection() }

	p, ours := l.proofOf(r.resource.String(), since)
	if !ours {
		select {
		case <-p.done:
		case <-ctx.Done():
			return time.Time{}, context.Cause(ctx)
		}
		// A proof may be older than the latest bookmark, so it only has to cover the one before.
		// Any failure but an overload may be the other stream's alone.
		if overloaded(p.err) || p.err == nil && beside(p) && !older(p.stored, cmp.Or(r.earlier, cursor)) {
			return p.askedAt, p.err
		}
		p, _ = l.proofOf(r.resource.String(), time.Now().Add(time.Nanosecond))
	}
	defer close(p.done)
	p.stored, p.err = r.proveStore(ctx, cursor)
	p.conn = r.provedOver
	if p.err != nil && !forbidden(p.err) {
		return time.Time{}, p.err
	}
	// The server may have moved new requests to another connection, or may have withdrawn the
	// right to list. A new watch goes where the check went, and is authorized again.
	// If the resource has gone, the server ends the watch itself, after the last deletes.
	if w != nil && (p.err != nil && !apierrors.IsNotFound(p.err) || !beside(p)) {
		w.renew = true
	}
	return p.askedAt, nil
}

// proofOf returns a check of the resource that began at or after since. If ours is true, the caller must make it.
func (l *link) proofOf(resource string, since time.Time) (p *proof, ours bool) {
	pool.Lock()
	defer pool.Unlock()
	if p = l.proofs[resource]; p != nil && !p.askedAt.Before(since) {
		return p, false
	}
	if l.proofs == nil {
		l.proofs = map[string]*proof{}
	}
	l.proofs[resource] = &proof{askedAt: time.Now(), done: make(chan struct{})}
	return l.proofs[resource], true
}
