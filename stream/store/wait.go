package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
)

// Snapshots yields the view once it has synced, and again whenever its objects or its
// health have changed. A slow reader skips to the newest. When ctx or the store's
// pipeline ends, the last pair has the reason and no snapshot.
func (s *Store[T]) Snapshots(ctx context.Context) iter.Seq2[*Snapshot[T], error] {
	return func(yield func(*Snapshot[T], error) bool) {
		var last *Snapshot[T]
		isNews := func(now *Snapshot[T]) bool {
			if last == nil {
				return now.health.Synced
			}
			return now.changes != last.changes || now.ended == nil && now.health.OK() != last.health.OK()
		}
		for {
			now, err := s.await(ctx, isNews)
			if !yield(now, err) || err != nil {
				return
			}
			last = now
		}
	}
}

// Until waits until holds is true of the live view, and returns that snapshot. It
// returns at once if it is true already. A view that is unsynced or stale is not
// judged, and nor is every passing state if they come faster than holds runs.
// If ctx ends first, the error wraps its cause, and says if the view could not be judged.
func (s *Store[T]) Until(ctx context.Context, holds func(*Snapshot[T]) bool) (*Snapshot[T], error) {
	now, err := s.await(ctx, func(now *Snapshot[T]) bool { return now.health.OK() && holds(now) })
	return now, s.explain(err)
}

// UntilSeen waits until the live view of an origin has reached a cursor, such as the
// resource version of your own write. Compare is the backend's order of cursors, such
// as kube.CompareCursors. In a merge, the health of the other origins does not matter.
//
// A write that the query does not select is only passed by a later one, or by a
// bookmark, which may take a minute. After a Reset an old cursor may never be reached,
// so give ctx a deadline. A delete that returns no version is waited for with
// [Store.Until] and [Snapshot.UID].
func (s *Store[T]) UntilSeen(ctx context.Context, origin, cursor string, compare func(a, b string) (int, error)) (*Snapshot[T], error) {
	var failure error
	now, err := s.await(ctx, func(now *Snapshot[T]) bool {
		at, known := now.origins.Get(position{origin: origin})
		switch {
		case !known && now.health.OK() || at.live && at.cursor == "":
			failure = fmt.Errorf("the view has no cursor for the origin %q", origin)
			return true
		case !at.live || now.ended != nil:
			return false // the server may have gone back in time, and then the cursor proves nothing
		}
		var order int
		order, failure = compare(at.cursor, cursor)
		return failure != nil || order >= 0
	})
	if err = cmp.Or(failure, s.explain(err)); err != nil {
		return nil, fmt.Errorf("store: wait for cursor %q, at %q: %w", cursor, s.Snapshot().Cursor(origin), err)
	}
	return now, nil
}

// explain adds to the error of a wait why the view could not be judged.
func (s *Store[T]) explain(err error) error {
	s.mu.Lock()
	now, tracked := s.snapshot(), s.tracked
	s.mu.Unlock()
	health := now.health
	if now.ended != nil {
		if !errors.Is(now.ended, context.Canceled) && !errors.Is(now.ended, context.DeadlineExceeded) {
			return err
		}
		health = now.lastHealth // the wait and the run often share a context
	}
	switch {
	case err == nil || health.OK():
		return err
	case health.Err != nil:
		return fmt.Errorf("%w (the view is stale: %w)", err, health.Err)
	case !tracked:
		return fmt.Errorf("%w (the view has not synced: nothing runs the store)", err)
	default:
		return fmt.Errorf("%w (the view has not synced)", err)
	}
}

func (s *Store[T]) await(ctx context.Context, accept func(*Snapshot[T]) bool) (*Snapshot[T], error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		now, changed := s.snapshot(), s.changed
		s.mu.Unlock()

		switch {
		case accept(now):
			return now, nil
		case now.ended != nil:
			return nil, now.ended
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}
