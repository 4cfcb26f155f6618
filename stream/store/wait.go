package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// Snapshots yields the view once it is [stream.Health.Usable], and again whenever its objects or its
// health have changed. That includes the health of an origin, and the set of skipped keys. A
// slow reader gets only the newest view. When ctx or the store's pipeline ends, the last pair
// has the reason and a nil snapshot.
func (s *Store[T]) Snapshots(ctx context.Context) iter.Seq2[*Snapshot[T], error] {
	return func(yield func(*Snapshot[T], error) bool) {
		var last *Snapshot[T]
		hasChanged := func(now *Snapshot[T]) bool {
			if last == nil {
				return now.health.Usable()
			}
			return now.changes != last.changes || now.ended == nil && now.health.OK() != last.health.OK()
		}
		for {
			now, err := s.await(ctx, hasChanged)
			if !yield(now, err) || err != nil {
				return
			}
			last = now
		}
	}
}

// Until waits until holds returns true for the view, and returns that snapshot. It returns
// at once if the condition holds already. It does not call holds while the view is unsynced
// or stale. If changes come faster than holds runs, it sees only the newest view.
// The last view of a pipeline that came to its end in good health, such as a recording, still counts.
//
// If ctx ends first, the error wraps its cause, and says whether the view was unsynced or stale.
func (s *Store[T]) Until(ctx context.Context, holds func(*Snapshot[T]) bool) (*Snapshot[T], error) {
	pipe.NotNil("Store.Until", holds == nil)
	now, err := s.await(ctx, func(now *Snapshot[T]) bool { return (now.health.OK() || now.finished()) && holds(now) })
	return now, s.explain(err)
}

// finished reports whether the view is the whole result of a finite pipeline.
func (s *Snapshot[T]) finished() bool {
	return s.ended == ErrEnded && s.lastHealth.OK() //nolint:errorlint // a failure may wrap another store's ErrEnded
}

// UntilSeen waits until the live view of an origin has reached a cursor, such as the
// resource version of your own write. Compare is the backend's order of cursors, such
// as kube.CompareCursors. In a merge, the health of the other origins does not matter.
//
// If the query does not select the written object, the cursor passes the write only with
// a later write or a bookmark, which may take a minute. After a Reset an old cursor may never
// be reached, so give ctx a deadline.
//
// Two writes have no version to wait for. A delete returns none, and the write that removes the last finalizer of a
// deleted object returns the old one. After either, wait with [Store.Until] until [Snapshot.UID] is no longer the object's.
func (s *Store[T]) UntilSeen(ctx context.Context, origin, cursor string, compare func(a, b string) (int, error)) (*Snapshot[T], error) {
	pipe.NotNil("Store.UntilSeen", compare == nil)
	var failure error
	now, err := s.await(ctx, func(now *Snapshot[T]) bool {
		at, known := now.origins.Get(originState{origin: origin})
		switch {
		case !known && now.health.OK() || at.health.OK() && at.cursor == "" && !now.stopped:
			failure = fmt.Errorf("the view has no cursor for the origin %q", origin)
			return true
		case !at.health.OK() || now.stopped && !now.finished():
			return false // the server may have gone back in time, and then the cursor proves nothing
		}
		var order int
		order, failure = compare(at.cursor, cursor)
		return failure != nil || order >= 0
	})
	if err := cmp.Or(failure, s.explain(err)); err != nil {
		return nil, fmt.Errorf("store: wait for cursor %q, at %q: %w", cursor, s.Snapshot().Cursor(origin), err)
	}
	return now, nil
}

// Waitable is a [*Store] of any type.
type Waitable interface {
	untilHealth(context.Context, func(stream.Health) bool) error
}

// UntilSynced waits until each of the stores has synced. A store that has synced counts even
// if it is stale now. The wait fails as soon as the pipeline of an unsynced store ends. If ctx
// ends first, the error wraps its cause, and says why a store has not synced.
func UntilSynced(ctx context.Context, stores ...Waitable) error {
	return untilEach(ctx, stores, func(h stream.Health) bool { return h.Synced })
}

// UntilUsable is [UntilSynced], but does not wait for the members of a merge that have failed,
// provided that one has listed. [Snapshot.Find] reports the objects of the others as unknown.
func UntilUsable(ctx context.Context, stores ...Waitable) error {
	return untilEach(ctx, stores, stream.Health.Usable)
}

func untilEach(ctx context.Context, stores []Waitable, enough func(stream.Health) bool) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, s := range stores {
		group.Go(func() error {
			if err := s.untilHealth(ctx, enough); err != nil {
				return fmt.Errorf("store: wait for store %d of %d to sync: %w", i+1, len(stores), err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *Store[T]) untilHealth(ctx context.Context, enough func(stream.Health) bool) error {
	if enough(s.Snapshot().health) {
		return nil
	}
	_, err := s.await(ctx, func(now *Snapshot[T]) bool { return enough(now.health) })
	return s.explain(err)
}

// explain adds to the error of a wait that the view was unsynced or stale, if it was.
func (s *Store[T]) explain(err error) error {
	s.mu.Lock()
	now, used := s.snapshot(), s.used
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
	case !used:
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
