package store

import (
	"context"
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
func (s *Store[T]) Until(ctx context.Context, holds func(*Snapshot[T]) bool) (*Snapshot[T], error) {
	return s.await(ctx, func(now *Snapshot[T]) bool { return now.health.OK() && holds(now) })
}

// UntilSeen waits until the live view of an origin has reached a cursor, such as the
// resource version of your own write. Compare is the backend's order of cursors, such
// as kube.CompareCursors.
//
// A write that the query does not select is only passed by a later one, or by a
// bookmark, which may take a minute.
func (s *Store[T]) UntilSeen(ctx context.Context, origin, cursor string, compare func(a, b string) (int, error)) (*Snapshot[T], error) {
	var failure error
	now, err := s.Until(ctx, func(now *Snapshot[T]) bool {
		at := now.Cursor(origin)
		if at == "" {
			failure = fmt.Errorf("the view has no cursor for the origin %q", origin)
			return true
		}
		var order int
		order, failure = compare(at, cursor)
		return failure != nil || order >= 0
	})
	if failure != nil {
		return nil, fmt.Errorf("store: wait for cursor %q: %w", cursor, failure)
	}
	return now, err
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
