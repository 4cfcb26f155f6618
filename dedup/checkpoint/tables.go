package checkpoint

import (
	"maps"
	"slices"
	"sync"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// tables has the table of each source of a run. It is where the sources, each on its own goroutine, meet the reader.
type tables struct {
	storage Storage
	medium  medium

	mu       sync.Mutex
	byOrigin map[string]anyTable
	unsaved  map[string]struct{} // the origins whose tables have changed or gone

	// unread has the name of the type of each table that is only in the storage so far.
	// Unless it is the reader's type, only a source can tell how to decode it.
	unread map[string]string
}

func (ts *tables) locked(do func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	do()
}

// attach returns the table that the source of an origin has to keep, or nil if that source could never resume.
// If the table was saved by the same source, restored is a copy of its rows.
func attach[T any](ts *tables, origin string, b source.Backend[T]) (t *table[T], restored *stream.View[T], err error) {
	describer, ok := b.(source.Describer)
	if !ok {
		return nil, nil, nil
	}
	description := describer.Describe()
	if description.Server == "" || description.Query == "" {
		return nil, nil, nil
	}
	now := identityOf[T]().withSource(description)
	if err := checkStorable[T](); err != nil {
		return nil, nil, failedTo("load", ts.storage, err)
	}

	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.unread[origin] == now.Type {
		if err := readTables[T](ts); err != nil {
			return nil, nil, failedTo("load", ts.storage, err)
		}
	}
	delete(ts.unread, origin)
	if other := ts.byOrigin[origin]; other != nil && other.status().running {
		return nil, nil, nil // a user's stage has joined two sources under one origin
	}
	// A table is played once. If its input runs again, the reader may have seen more than the table has.
	t, _ = ts.byOrigin[origin].(*table[T])
	if t != nil && !t.played && t.identity.equal(now) && t.resumable {
		restored = t.rows.Clone()
	} else {
		t = &table[T]{owner: ts, origin: origin}
		ts.byOrigin[origin], ts.unsaved[origin] = t, struct{}{}
	}
	t.identity, t.describer, t.running = now, describer, true
	return t, restored, nil
}

// readTables decodes the unread tables whose type is T.
func readTables[T any](ts *tables) error {
	saved, err := read[T](ts.medium, nil)
	if err == nil {
		saved.giveTables(ts, func(origin string) bool { return ts.unread[origin] != "" })
	}
	return err
}

// advance is called with each cursor that reaches the reader.
func (ts *tables) advance(origin, cursor string) {
	ts.locked(func() {
		if t := ts.byOrigin[origin]; t != nil {
			t.advance(cursor)
		}
	})
}

func (ts *tables) hasPlayed(origin string) (played bool) {
	ts.locked(func() { played = ts.byOrigin[origin] != nil && ts.byOrigin[origin].status().played })
	return played
}

// holds reports whether a source still has this object.
func (ts *tables) holds(key stream.Key, uid string) (held bool) {
	ts.locked(func() {
		t := ts.byOrigin[key.Origin]
		held = t != nil && uid != "" && t.uid(stream.Key{Namespace: key.Namespace, Name: key.Name}) == uid
	})
	return held
}

// dropUnless drops the table of an origin, unless it is still needed.
func (ts *tables) dropUnless(origin string, needed func(*tableStatus) bool) {
	ts.locked(func() {
		if t := ts.byOrigin[origin]; t == nil || !needed(t.status()) {
			delete(ts.byOrigin, origin)
			delete(ts.unread, origin)
			ts.unsaved[origin] = struct{}{}
		}
	})
}

func (ts *tables) size() (rows int) {
	ts.locked(func() {
		for _, t := range ts.byOrigin {
			rows += t.size()
		}
	})
	return rows
}

// takeChanges returns what has changed since its last call. The draft of a table that has gone is nil.
func (ts *tables) takeChanges() map[string]tableDraft {
	drafts := map[string]tableDraft{}
	ts.locked(func() {
		for origin := range ts.unsaved {
			drafts[origin] = nil
			if t := ts.byOrigin[origin]; t != nil {
				drafts[origin] = t.draft(false)
				t.markSaved()
			}
		}
		ts.unsaved = map[string]struct{}{}
	})
	return drafts
}

// snapshot copies every table for a new file. Unless the changes are still needed for the old file, it forgets them.
// The unread tables are lost, so their sources will list.
func (ts *tables) snapshot(keepChanges bool) map[string]tableDraft {
	drafts := map[string]tableDraft{}
	ts.locked(func() {
		ts.unread = nil
		for origin, t := range ts.byOrigin {
			if drafts[origin] = t.draft(true); !keepChanges {
				t.markSaved()
			}
		}
		if !keepChanges {
			clear(ts.unsaved)
		}
	})
	return drafts
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
