package stream

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// MergeOptions adjust a merge.
type MergeOptions struct {
	// ByNamespace says that each member holds the namespace that it is named after, and no other.
	// A question about a key then concerns only that member, even if the key has no origin.
	ByNamespace bool
}

// Merge runs several pipelines as one. They are its members. A member's name becomes the Origin
// of its keys and markers. In a merge of merges the names are joined by "/", and the merge ends with
// an error if that gives two members the same origin. Each member keeps its own order, cursor
// and retries, and batches never interleave.
//
// A member that is forbidden or down goes Stale and keeps trying, at the start as later, and the
// others go on. Every event's [Health] has the whole and each member. The whole is Synced once all members are.
//
// If a member ends with an error before it has listed, the merge runs it again, as [Restart] does. But if
// that error is a mistake in the program, such as a bad selector, the merge ends with it. A member
// that ends with an error after it has listed stays Stale, and keeps its objects.
func Merge[T any](members map[string]Pipeline[T], options ...MergeOptions) Pipeline[T] {
	members = maps.Clone(members)
	for _, p := range members {
		pipe.NotNil("stream.Merge", p == nil)
	}
	opts, err := option.One(options)
	if err != nil {
		return failing[T](err)
	}
	return func(ctx context.Context, out chan<- Event[T]) error {
		if len(members) == 0 {
			return NewEmitter(ctx, out).Send(Event[T]{Type: Synced, Cause: Listed, Health: Health{Synced: true}})
		}
		m := newMerger(ctx, out, fixedMembers, opts)
		defer m.close()
		var all []*member[T]
		for name, p := range members {
			all = append(all, m.add(name, p))
		}
		m.health = m.tally.health()
		m.start(all)
		if err := m.group.Wait(); err != nil {
			return err
		}
		var failures []error
		for _, ended := range all {
			failures = append(failures, ended.failure)
		}
		return errors.Join(failures...)
	}
}

// MergeEach is a [Merge] whose members come and go. The pipeline memberList has the members: there is
// one for each object in its view. MergeEach calls open to make the member for an object, and the object's
// key, as a string, is its origin. To add and remove members by hand, make the member list from a memory.Collection, and
// call its Loading method if the first members are not known at the start.
//
// A new member makes the whole unsynced until it has synced. When a member leaves, its keys are
// withdrawn in one batch, with the cause Detached. The member list's own markers have the empty origin.
//
// A member that ends with an error is run again, as by [Restart]. That is so even after a mistake in the
// program, since one wrong object of the member list must not end the others. A mistake ends the merge only
// if no member has ever listed and none is still waiting for its first answer, as happens with a bad selector.
func MergeEach[R, T any](memberList Pipeline[R], open func(Key) Pipeline[T], options ...MergeOptions) Pipeline[T] {
	pipe.NotNil("stream.MergeEach", memberList == nil || open == nil)
	// A change of the object cannot matter to open, so it must not restart the member.
	return mergeEach(memberList, opener[R, T]{open: func(key Key, _ R) Pipeline[T] { return open(key) }}, options)
}

// MergeEachOf is a [MergeEach] whose members depend on the state of their objects, such as the
// credentials of a cluster. When that state changes, open is called again. The member is
// Stale until the new pipeline has listed, and then sends only the difference.
func MergeEachOf[R, T any](memberList Pipeline[R], open func(Key, R) Pipeline[T], options ...MergeOptions) Pipeline[T] {
	pipe.NotNil("stream.MergeEachOf", memberList == nil || open == nil)
	return mergeEach(memberList, opener[R, T]{open: open, reopens: true}, options)
}

// An opener makes the members for the objects of a member list.
type opener[R, T any] struct {
	open    func(Key, R) Pipeline[T]
	reopens bool // a member starts again when its object is modified
}

var errReopened = errors.New("the member is starting again, because its settings have changed")

func mergeEach[R, T any](memberList Pipeline[R], members opener[R, T], options []MergeOptions) Pipeline[T] {
	opts, err := option.One(options)
	if err != nil {
		return failing[T](err)
	}
	return func(ctx context.Context, out chan<- Event[T]) error {
		m := newMerger(ctx, out, changingMembers, opts)
		defer m.close()
		// The member list is read on this goroutine, so that open is called like any other stage's function.
		err := memberList.Batches(scope.SideInput(m.ctx), func(batch []Event[R]) error {
			members.stopOutdated(m, batch)
			return m.locked(func() error { return members.apply(m, batch) })
		})
		if err != nil {
			m.cancel(err)
		}
		return cmp.Or(m.group.Wait(), err)
	}
}

// stopOutdated stops the members that leave or start again with a batch of the member list. It needs
// no lock, because only the member list's goroutine writes the map of members.
func (o opener[R, T]) stopOutdated(m *merger[T], batch []Event[R]) {
	var stopping []*member[T]
	for i := range batch {
		if ev := &batch[i]; ev.Type == Deleted || ev.Type == Modified && o.reopens {
			stopping = append(stopping, m.members[ev.Key.String()])
		}
	}
	for _, outdated := range stopping {
		outdated.cancel()
	}
	for _, outdated := range stopping {
		<-outdated.stopped
	}
}

// apply changes the set of members for one batch of the member list. It sends one batch,
// because the new health is true only once all the members that leave have gone.
func (o opener[R, T]) apply(m *merger[T], batch []Event[R]) error {
	var (
		events   []Event[T]
		starting []*member[T]
		changed  bool // the health
	)
	for i := range batch {
		ev := &batch[i]
		name := ev.Key.String()
		switch {
		case ev.Type == Added:
			starting = append(starting, m.add(name, o.open(ev.Key, ev.Object)))
		case ev.Type == Deleted:
			events = append(events, m.remove(m.members[name])...)
			changed = true
		case ev.Type == Modified && o.reopens:
			reopened := m.members[name]
			reopened.pipeline, reopened.failure = o.open(ev.Key, ev.Object), nil
			stale := reopened.history.interrupt(errReopened)
			m.record(reopened, stale)
			events = append(events, stale...)
			starting = append(starting, reopened)
		case ev.Type.IsMarker():
			if m.tally.setMemberList(ev.Health) {
				changed = true
			}
			if ev.Type != Progress {
				events = append(events, Event[T]{Type: ev.Type, Cause: ev.Cause, Cursor: ev.Cursor, Err: ev.Err})
			}
		}
	}
	if changed || len(starting) > 0 {
		m.health = m.tally.health()
		if len(events) == 0 {
			events = append(events, Event[T]{Type: Progress, Cursor: batch[len(batch)-1].Cursor})
		}
	}
	SortBatch(events)
	err := m.send(events)
	m.start(starting) // after the send, so that the member list's markers come first
	return err
}
