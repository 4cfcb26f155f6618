package kubetest

import (
	"maps"
	"slices"
	"sort"
	"strings"
)

// ledger holds the objects of one resource and their past, under Server.mu.
// The zero value is empty.
type ledger struct {
	objects map[string]*object
	history []change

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

// record stores o, or deletes key if o is nil.
func (l *ledger) record(version uint64, key string, o *object) change {
	if l.objects == nil {
		l.objects = map[string]*object{}
	}
	c := change{version: version, key: key, before: l.objects[key], after: o}
	l.history = append(l.history, c)
	set(l.objects, key, o)
	return c
}

// since returns the changes after a version.
func (l *ledger) since(version uint64) []change {
	return l.history[sort.Search(len(l.history), func(i int) bool { return l.history[i].version > version }):]
}

// stateAt returns the objects as of a version. The map may be the live one.
func (l *ledger) stateAt(version uint64) map[string]*object {
	later := l.since(version)
	if len(later) == 0 {
		return l.objects
	}
	objects := maps.Clone(l.objects)
	for _, c := range slices.Backward(later) {
		set(objects, c.key, c.before)
	}
	return objects
}

// snapshot returns the objects as of a version, by key. The slice never changes.
func (l *ledger) snapshot(version uint64) []*object {
	if l.sortedAt != version {
		byKey := func(a, b *object) int { return strings.Compare(a.key, b.key) }
		l.sorted, l.sortedAt = slices.SortedFunc(maps.Values(l.stateAt(version)), byKey), version
	}
	return l.sorted
}

// forgetUpTo frees the changes up to a version.
func (l *ledger) forgetUpTo(version uint64) {
	*l = ledger{objects: l.objects, history: append([]change(nil), l.since(version)...)}
}

// copyAt returns the ledger as it was at a version.
func (l *ledger) copyAt(version uint64) ledger {
	kept := len(l.history) - len(l.since(version))
	return ledger{objects: maps.Clone(l.stateAt(version)), history: slices.Clone(l.history[:kept])}
}
