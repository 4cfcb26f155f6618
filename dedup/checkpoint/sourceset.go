package checkpoint

import (
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// A sourceSet has the savedSource of each origin. It is where the sources, each on its own goroutine, meet the run.
type sourceSet struct {
	storage     Storage
	medium      medium
	readerType  reflect.Type
	saveSecrets bool

	mu       sync.Mutex // guards the rest, and each savedSource
	byOrigin map[string]anySource
	changed  map[string]struct{} // the origins whose sources have changed or gone since the last save

	// undecoded has the sources whose states are only in the storage so far, since their type is not the reader's.
	undecoded map[string]*storedSource
}

// attach returns the savedSource that the source of an origin has to keep, or nil if that source could never resume.
// If the same source has saved it, start has a copy of its objects.
func attach[T any](set *sourceSet, origin string, b source.Backend[T]) (s *savedSource[T], start Start[T], err error) {
	describer, ok := b.(source.Describer)
	if !ok {
		return nil, start, nil
	}
	description := describer.Describe()
	if description.Secret && !set.saveSecrets {
		return nil, start, checkSecretSource[T](description, set.readerType)
	}
	if description.Server == "" || description.Query == "" {
		return nil, start, nil
	}
	if err := checkStorable[T](); err != nil {
		return nil, start, pipe.AsMistake(failedTo("load", set.storage, err))
	}
	present := identityOf[T]().withSource(description)

	set.mu.Lock()
	defer set.mu.Unlock()
	if err := decodeSource[T](set, origin, present); err != nil {
		return nil, start, failedTo("load", set.storage, err)
	}
	if other := set.byOrigin[origin]; other != nil && other.status().running {
		return nil, start, nil // a user's stage has joined two sources under one origin
	}
	// A source is restored only once. If its input runs again, the reader may have seen more than was saved.
	s, _ = set.byOrigin[origin].(*savedSource[T])
	if s != nil && s.loaded && !s.restored && s.identity.equal(present) {
		start = Start[T]{Cursor: s.objects.Cursor(""), objects: s.objects.Clone()}
	} else {
		s = &savedSource[T]{set: set, origin: origin}
		set.byOrigin[origin] = s
		set.changed[origin] = struct{}{}
	}
	s.identity, s.describer, s.running = present, describer, true
	return s, start, nil
}

// decodeSource decodes the undecoded source of an origin, if there is one that can be resumed.
func decodeSource[T any](set *sourceSet, origin string, present identity) error {
	stored := set.undecoded[origin]
	delete(set.undecoded, origin)
	if stored == nil || !stored.head.equal(present) {
		return nil
	}
	return set.medium.read(func(data *io.SectionReader) error {
		states, err := decodeStates[T](data, appendStates(nil, stored.objects))
		if err == nil {
			addDecoded(set, stored, states)
		}
		return err
	})
}

// addDecoded adds a stored source to the set, unless one of its states does not fit the type.
func addDecoded[T any](set *sourceSet, stored *storedSource, states decodedStates[T]) {
	s := &savedSource[T]{set: set, origin: stored.head.Origin, sourceStatus: sourceStatus{identity: stored.head.identity, loaded: true}}
	allFit := states.fill(&s.objects, stored.objects)
	if allFit {
		s.objects.Apply(stream.Event[T]{Type: stream.Progress, Cursor: stored.head.Cursor})
		s.markSaved()
		set.byOrigin[s.origin] = s
	}
}

// advance is called with each cursor that reaches the checkpoint.
func (set *sourceSet) advance(origin, cursor string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s := set.byOrigin[origin]; s != nil {
		s.advance(cursor)
	}
}

func (set *sourceSet) isRestored(origin string) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	s := set.byOrigin[origin]
	return s != nil && s.status().restored
}

// holds reports whether a source still has this object.
func (set *sourceSet) holds(key stream.Key, uid string) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	s := set.byOrigin[key.Origin]
	return s != nil && uid != "" && s.uid(stream.Key{Namespace: key.Namespace, Name: key.Name}) == uid
}

// dropUnless drops the source of an origin, unless it is still needed.
func (set *sourceSet) dropUnless(origin string, needed func(*sourceStatus) bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s := set.byOrigin[origin]; s == nil || !needed(s.status()) {
		delete(set.byOrigin, origin)
		delete(set.undecoded, origin)
		set.changed[origin] = struct{}{}
	}
}

// size returns the number of sources and of their objects.
func (set *sourceSet) size() (n int) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.byOrigin {
		n += 1 + s.size()
	}
	for _, s := range set.undecoded {
		n += 1 + len(s.objects)
	}
	return n
}

// takeChanges returns what has changed since the last save. The draft of a source that has gone is nil.
func (set *sourceSet) takeChanges() map[string]sourceDraft {
	set.mu.Lock()
	defer set.mu.Unlock()
	drafts := map[string]sourceDraft{}
	for origin := range set.changed {
		drafts[origin] = nil
		if s := set.byOrigin[origin]; s != nil {
			drafts[origin] = s.draft(false)
			s.markSaved()
		}
	}
	set.changed = map[string]struct{}{}
	return drafts
}

// snapshot copies every source for a new file. It keeps the list of changes only if the old file still needs them.
// The undecoded sources are lost with the old file, so they will list.
func (set *sourceSet) snapshot(keepChanges bool) map[string]sourceDraft {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.undecoded = nil
	drafts := map[string]sourceDraft{}
	for origin, s := range set.byOrigin {
		drafts[origin] = s.draft(true)
		if !keepChanges {
			s.markSaved()
		}
	}
	if !keepChanges {
		clear(set.changed)
	}
	return drafts
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
