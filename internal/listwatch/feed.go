package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

var errNotResumed = &source.Error{Class: source.Expired, Err: errors.New("the server cannot resume a watch, and sends every object again")}

func fatal(err error) error { return &source.Error{Class: source.Fatal, Err: err} }

func validate[T any](item *source.Item[T]) error {
	switch {
	case item.Op < source.Put || item.Op > source.Failure:
		return fatal(fmt.Errorf("the backend's item %q has no valid Op", item.Name))
	case item.Op <= source.Delete && item.Name == "":
		return fatal(errors.New("the backend's item has no Name"))
	}
	return nil
}

// send passes an item on. The caller holds the lock. While the reader holds the stream up,
// the view does not grow old, and the server does not count as silent.
func (s typedSession[T]) send(ctx context.Context, item *source.Item[T]) error {
	if item.Err != nil && item.Op == source.Put {
		key := stream.Key{Namespace: item.Namespace, Name: item.Name}
		s.run.Logger.Warn("skipping an object that cannot be decoded", zap.Stringer("key", key), zap.Error(item.Err))
	}
	if s.out.Try(item) {
		return nil
	}
	began := time.Now()
	err := s.out.Wait(ctx, item)
	s.follow.heardAt = time.Now()
	s.excuse(s.follow.heardAt.Sub(began))
	return err
}

func (s typedSession[T]) sendMarker(op source.Op, reason error) error {
	return s.send(s.ctx, &source.Item[T]{Op: op, Cursor: s.cursor, Err: reason})
}

// pass sends an item of a watch on, and moves the cursor. The caller holds the lock.
//
// While two watches overlap, both bring the same changes in the same order. Whichever is
// behind has its items dropped. The cursor never moves back, whatever the server sends.
func (s typedSession[T]) pass(w *watch, item *source.Item[T], now time.Time) error {
	if item.Created && s.repeats(w, item) {
		s.noCursor = true
		if !w.followsList {
			return errNotResumed
		}
	}
	trails := w.position != s.cursor
	isNew := item.Cursor != "" && item.Cursor != s.cursor && !s.before(item.Cursor, s.cursor)
	if isNew || trails && s.before(w.position, item.Cursor) {
		w.position = item.Cursor
	}
	isProgress := item.Op == source.Progress

	if isNew || !isProgress && !trails {
		if !isNew && item.Cursor != "" {
			item.Cursor = s.cursor
		}
		if err := s.send(w.ctx, item); err != nil {
			return err
		}
		if isNew {
			s.cursor = item.Cursor
		}
		s.noCursor = s.noCursor || item.Op <= source.Delete && item.Cursor == ""
		if !isProgress {
			s.follow.changedAt = now
		}
		w.moved = true
		s.noteProgress()
	}

	switch {
	case isProgress && item.Cursor == "" && w.position == s.cursor:
		s.noteHeartbeat(w, now)
	case isProgress && !isNew && item.Cursor == s.cursor:
		if w.isProbe || s.traffic.justWoke() { // else it may be the end of an old backlog
			s.noteHeartbeat(w, now)
		}
	case isProgress && isNew && !w.isProbe && s.traffic.justWoke():
		s.health.drainedAt = later(s.health.drainedAt, now)
		w.quietSince = now
		s.wakeIfAwaited()
	default:
		w.quietSince = now
	}
	w.heardAt = now
	s.handOverTo(w)
	return nil
}

// repeats reports whether a watch announces an object that the feed had before the watch began. A server
// without a history answers every watch with all its objects, and so never tells what went during a gap.
func (s typedSession[T]) repeats(w *watch, item *source.Item[T]) bool {
	return item.Cursor != "" && (item.Cursor == w.start || s.before(item.Cursor, w.start) || identify(item) == s.list.lastObject)
}

// An objectVersion is one state of one object.
type objectVersion struct{ namespace, name, uid, cursor string }

func identify[T any](item *source.Item[T]) objectVersion {
	return objectVersion{item.Namespace, item.Name, item.UID, item.Cursor}
}

// before reports whether the cursor a is known to be older than b.
func (s *Session) before(a, b string) bool { return before(s.abilities, a, b) }

func before(abilities source.Abilities, a, b string) bool {
	if abilities.Compare == nil || a == "" || b == "" {
		return false
	}
	order, err := abilities.Compare(a, b)
	return err == nil && order < 0
}

// reached reports whether the cursor is known to be at or after the head.
func reached(abilities source.Abilities, cursor, head string) bool {
	return head != "" && (cursor == head || before(abilities, head, cursor))
}

// overlaps reports whether the backend can serve a long watch from this cursor, and others beside it.
func overlaps(abilities source.Abilities, cursor string) bool {
	if !abilities.Overlap || abilities.Compare == nil {
		return false
	}
	_, err := abilities.Compare(cursor, cursor)
	return err == nil
}

func (s *Session) overlaps() bool { return !s.noCursor && overlaps(s.abilities, s.cursor) }
