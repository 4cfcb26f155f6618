package kubetest

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file decides whether the watch cache or the store answers a list, as
// kube-apiserver 1.34 does. The cache answers all but two kinds: a list at a version
// older than the cache, and a list of one key that is exact or paged.

// readVersion is where the cache answers a read that is not exact: one without a
// version is consistent, and others take what the replica has. The caller holds s.mu.
func (x *exchange) readVersion(resourceVersion string) uint64 {
	if resourceVersion == "" {
		return x.s.cacheVersion()
	}
	return x.horizon()
}

// snapshot returns the state that a list asks for, its version, and where to start.
func (x *exchange) snapshot(q *query) ([]*object, continueToken, error) {
	var from continueToken
	key, oneKey := q.onlyKey()
	version, err := parseVersion(q.ResourceVersion)
	if err == nil && q.Continue != "" && !oneKey {
		from, err = parseContinueToken(q.Continue)
		if version != 0 {
			err = errors.New("specifying resource version is not allowed when using continue")
		}
	}
	if err != nil {
		return nil, from, apierrors.NewBadRequest(err.Error())
	}
	exact := q.ResourceVersionMatch == metav1.ResourceVersionMatchExact
	// A version with a limit is exact too. For one key, it is only a minimum.
	paged := q.ResourceVersionMatch == "" && q.Limit > 0 && q.ResourceVersion != "" && q.ResourceVersion != "0"
	if exact || (paged && !oneKey) {
		from.Version = version
	}
	pinned := exact || paged || from.Version != 0
	var fromStore bool
	x.locked(func() { fromStore = pinned && from.Version < x.s.watchFloor })

	var objects []*object
	if fromStore || (oneKey && (pinned || q.Continue != "")) {
		objects, err = x.readStore(&from, version)
	} else {
		objects, err = x.readCache(&from, version)
	}
	if oneKey {
		objects = withPrefix(objects, key)
		if len(objects) > 1 {
			objects = objects[:1]
		}
	}
	return objects, from, err
}

// readStore reads at the version of from. If that is zero, it sets it to the latest.
func (x *exchange) readStore(from *continueToken, atLeast uint64) ([]*object, error) {
	if err := x.awaitStore(); err != nil {
		return nil, err
	}
	if err := x.lockOpen(); err != nil {
		return nil, err
	}
	defer x.s.mu.Unlock()
	switch wanted := max(from.Version, atLeast); {
	case wanted > x.s.version:
		return nil, tooLarge(wanted, x.s.version, 0)
	case from.Version == 0:
		from.Version = x.s.version
	case from.Version < x.s.compacted && from.Start != "":
		return nil, expiredToken(*from)
	case from.Version < x.s.compacted:
		return nil, apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	return x.table.store.snapshot(from.Version), nil
}

// readCache is like readStore, but waits a little for a version that it lacks.
func (x *exchange) readCache(from *continueToken, atLeast uint64) ([]*object, error) {
	// A consistent read asks the store for its version.
	if from.Version == 0 && x.Query.Get("resourceVersion") == "" {
		if err := x.awaitStore(); err != nil {
			return nil, err
		}
	}
	// A replica that only lags still serves exact reads, as older servers do from etcd.
	var served bool
	x.locked(func() { served = from.Version != 0 && from.Version <= x.s.version && x.under(LoseStore) == nil })
	if !served {
		if err := x.awaitVersion(max(from.Version, atLeast)); err != nil {
			return nil, err
		}
	}
	if err := x.lockOpen(); err != nil {
		return nil, err
	}
	if from.Version == 0 {
		from.Version = x.readVersion(x.Query.Get("resourceVersion"))
	} else if from.Version < x.s.compacted {
		// The history was compacted while the request waited.
		x.s.mu.Unlock()
		return x.readStore(from, atLeast)
	}
	defer x.s.mu.Unlock()
	return x.table.cache.snapshot(from.Version), nil
}
