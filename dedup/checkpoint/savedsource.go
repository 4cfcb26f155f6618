package checkpoint

import (
	"errors"
	"slices"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// maxTracked bounds what a source remembers of single changes: those that wait for
// the reader, and those that wait for a save. Beyond it only their sum counts.
const maxTracked = 10_000

var errUndecodable = errors.New("the object cannot be decoded")

// A savedSource is what one source has said, up to the cursor that has reached the checkpoint. The source is usually
// ahead of that cursor. Its later changes are pending, and are not saved, so a restart gets them from the server one by one.
//
// The mutex of its set guards it.
type savedSource[T any] struct {
	sourceStatus
	set     *sourceSet
	origin  string
	objects stream.View[T] // the keys have no origin

	pending     []step[T]
	pendingSize int                     // the number of steps and of their changes
	changed     map[stream.Key]struct{} // since the last save; nil if all objects must be saved
}

// A step is a batch of dedup's events, or one event outside any.
type step[T any] struct {
	cursor  string
	changes []change[T]
}

// A change is the part of an event that a savedSource needs.
type change[T any] struct {
	eventType            stream.Type
	namespace, name, uid string
	state                T
}

// anySource is a savedSource of any type.
type anySource interface {
	status() *sourceStatus
	size() int
	uid(stream.Key) string
	advance(cursor string)
	draft(whole bool) sourceDraft
	markSaved()
}

type sourceStatus struct {
	identity  identity
	describer source.Describer // nil until a source has attached
	running   bool
	loaded    bool // it comes from the storage, and has a cursor
	restored  bool // the source has emitted the loaded objects
}

func (s *sourceStatus) status() *sourceStatus { return s }

func (s *savedSource[T]) size() int                 { return s.objects.Len() }
func (s *savedSource[T]) uid(key stream.Key) string { return s.objects.UID(key) }
func (s *savedSource[T]) markSaved()                { s.changed = map[stream.Key]struct{}{} }

// The next three methods are called by the source, and take the lock themselves.

func (s *savedSource[T]) markRestored() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.restored = true
}

func (s *savedSource[T]) detach() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.running = false
}

// addPending is called before the step's last event is sent, so the checkpoint cannot reach its cursor first.
func (s *savedSource[T]) addPending(next step[T]) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.pending = append(s.pending, next)
	s.pendingSize += 1 + len(next.changes)
	// After Coalesce the reader may be any distance behind, and gets only net changes anyway.
	for s.pendingSize > maxTracked && len(s.pending) > 1 {
		s.applyPending(1)
	}
}

// advance applies the pending steps up to a cursor that has reached the checkpoint.
func (s *savedSource[T]) advance(cursor string) {
	n := slices.IndexFunc(s.pending, func(next step[T]) bool { return next.cursor == cursor })
	for n >= 0 && n+1 < len(s.pending) && s.pending[n+1].cursor == cursor {
		n++
	}
	s.applyPending(n + 1)
}

func (s *savedSource[T]) applyPending(count int) {
	for _, next := range s.pending[:count] {
		for _, c := range next.changes {
			key := stream.Key{Namespace: c.namespace, Name: c.name}
			s.objects.Apply(stream.Event[T]{Type: c.eventType, Key: key, UID: c.uid, Object: c.state, Err: errUndecodable})
			if len(s.changed) == maxTracked {
				s.changed = nil
			} else if s.changed != nil {
				s.changed[key] = struct{}{}
			}
		}
		s.objects.Apply(stream.Event[T]{Type: stream.Progress, Cursor: next.cursor})
		s.pendingSize -= 1 + len(next.changes)
		s.set.changed[s.origin] = struct{}{}
	}
	clear(s.pending[:count])
	s.pending = s.pending[count:]
}

// draft copies the objects that have changed, or all of them.
func (s *savedSource[T]) draft(whole bool) sourceDraft {
	head := sourceHead{Origin: s.origin, identity: s.identity, Cursor: s.objects.Cursor(""), Whole: whole || s.changed == nil}
	if s.describer != nil {
		head.identity = s.identity.withSource(s.describer.Describe()) // a CA may have been added
	}
	for range s.objects.AllSkipped() {
		head.Cursor = "" // only a list can tell whether the next program decodes the object
		break
	}
	if head.Whole {
		return newSourceDraft(head, objectChanges[T]{put: s.objects.Clone()})
	}
	return newSourceDraft(head, changesOf(&s.objects, s.changed))
}
