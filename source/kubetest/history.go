package kubetest

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// table holds the objects of one resource and their past, under Server.mu.
type table struct {
	*kind
	objects map[string]*object
	history []change
	removed bool

	// The last snapshot is kept so that paging does not sort once for each page.
	sorted   []*object
	sortedAt uint64
}

// change is one write. before is nil for a creation, after for a deletion.
type change struct {
	version       uint64
	key           string
	before, after *object
}

func set(objects map[string]*object, key string, o *object) {
	if o == nil {
		delete(objects, key)
	} else {
		objects[key] = o
	}
}

func (t *table) notFound(name string) *apierrors.StatusError {
	return apierrors.NewNotFound(t.groupVersionResource().GroupResource(), name)
}

// since returns the changes after a version.
func (t *table) since(version uint64) []change {
	return t.history[sort.Search(len(t.history), func(i int) bool { return t.history[i].version > version }):]
}

// stateAt returns the objects as of a version. The map may be the live one.
func (t *table) stateAt(version uint64) map[string]*object {
	later := t.since(version)
	if len(later) == 0 {
		return t.objects
	}
	objects := maps.Clone(t.objects)
	for _, c := range slices.Backward(later) {
		set(objects, c.key, c.before)
	}
	return objects
}

// snapshot returns the objects as of a version, by key. The slice never changes.
func (t *table) snapshot(version uint64) []*object {
	if t.sortedAt != version {
		byKey := func(a, b *object) int { return strings.Compare(a.key, b.key) }
		t.sorted, t.sortedAt = slices.SortedFunc(maps.Values(t.stateAt(version)), byKey), version
	}
	return t.sorted
}

// Version returns the current version. Versions are decimal numbers that all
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
	s.version++
	s.watchFloor = s.version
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
		t.history = append([]change(nil), t.since(keep)...)
		t.sorted, t.sortedAt = nil, 0
	}
}

// Rewind takes the store back to a version that is not compacted, as restoring
// etcd from a backup does. Every connection is closed, no event reports the
// difference, and the versions after this one are used again.
func (s *Server) Rewind(version string) error { return s.rewind(version, s.network.disconnect) }

// RewindQuietly is like [Server.Rewind], but connections and watches stay open. A watch
// gets nothing until the store has passed its version again.
func (s *Server) RewindQuietly(version string) error { return s.rewind(version, func() {}) }

func (s *Server) rewind(version string, disconnect func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := strconv.ParseUint(version, 10, 64)
	if err != nil || v < s.compacted || v > s.version {
		return fmt.Errorf("kubetest: rewind to %q: only versions %d to %d are kept", version, s.compacted, s.version)
	}
	// Under the lock, so that no connection sees both histories.
	disconnect()
	for _, t := range s.tables {
		t.objects = t.stateAt(v)
		t.history = slices.Delete(t.history, len(t.history)-len(t.since(v)), len(t.history))
		t.sorted, t.sortedAt = nil, 0
	}
	for _, f := range s.faults {
		f.version = min(f.version, v)
	}
	s.version, s.watchFloor = v, v
	return nil
}
