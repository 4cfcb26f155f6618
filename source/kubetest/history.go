package kubetest

import (
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// table holds one resource, under Server.mu.
type table struct {
	*kind
	store   ledger // what etcd has
	cache   ledger // what the watch cache has seen of it
	removed bool
}

func (t *table) notFound(name string) *apierrors.StatusError {
	return apierrors.NewNotFound(t.groupVersionResource().GroupResource(), name)
}

// cacheVersion is how far the watch cache has got. The caller holds s.mu.
func (s *Server) cacheVersion() uint64 { return max(s.version, s.cacheAhead) }

// Version returns the store's current version. Versions are decimal numbers that all
// resources share, and each write adds one.
func (s *Server) Version() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return formatVersion(s.version)
}

// Expire makes every version handed out so far too old to watch from, as a
// restart of a real server does: such a watch gets an ERROR event with code 410.
// Exact lists, continue tokens and open watches still work. It uses up a version.
func (s *Server) Expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expire()
}

func (s *Server) expire() {
	if s.cacheAhead > s.version {
		s.cacheAhead++
	}
	s.version++
	s.watchFloor = s.cacheVersion()
	s.wakeAll()
}

// Compact is like [Server.Expire], but exact lists and continue tokens get 410
// too. It frees the history, which otherwise grows with every write.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expire()
	s.compacted = s.version
	keep := s.version
	for _, f := range s.faults {
		if f.lags() {
			keep = min(keep, f.version)
		}
	}
	for _, t := range s.tables {
		t.store.forgetUpTo(keep)
		t.cache.forgetUpTo(keep)
	}
}

// Rewind takes the store back to a version that is not compacted, as restoring etcd
// from a backup and restarting the server does. Every connection is closed, no event
// reports the difference, and the versions after this one are used again.
func (s *Server) Rewind(version string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.rewindStore(version); err != nil {
		return err
	}
	// Under the lock, so that no connection sees both histories.
	s.network.disconnect()
	s.refillCache()
	return nil
}

// RewindQuietly is like [Server.Rewind], but the server keeps running. Connections
// stay open, and the watch cache keeps its old objects and its version. It misses
// the writes that use versions again, and applies later ones to its old objects.
// It is wrong until [Server.Down] and [Server.Up] restart the server.
func (s *Server) RewindQuietly(version string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rewindStore(version)
}

func (s *Server) rewindStore(version string) error {
	v, err := strconv.ParseUint(version, 10, 64)
	if err != nil || v < s.compacted || v > s.version {
		return fmt.Errorf("kubetest: rewind to %q: only versions %d to %d are kept", version, s.compacted, s.version)
	}
	for _, t := range s.tables {
		t.store = t.store.copyAt(v)
	}
	s.cacheAhead, s.version, s.cacheWrong = s.cacheVersion(), v, true
	return nil
}

// refillCache reads the watch cache from the store again, as a server does when it
// starts. The caller holds s.mu.
func (s *Server) refillCache() {
	for _, t := range s.tables {
		t.cache = t.store.copyAt(s.version)
	}
	for _, f := range s.faults {
		f.version = min(f.version, s.version)
	}
	s.cacheAhead, s.cacheWrong, s.watchFloor = 0, false, s.version
}
