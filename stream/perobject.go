package stream

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// PerObject runs p, and calls work on a goroutine of its own for each object that is Added.
// The call gets the state at that moment, and its context ends when the object is Deleted.
//
//   - A Modified event does not restart a call, and a call that has returned is not repeated.
//   - Two calls for one key never overlap: the call for an object that has replaced another
//     starts once the earlier call has returned. No other key waits for that.
//   - The calls go on while p is Stale.
//   - As in an errgroup, the first error of a call stops p and all other calls, and is returned.
//     An error after the call's context has ended does not count.
//
// PerObject returns the reason why it has stopped, once every call has returned.
// If p ends without an error, as a recording does, the calls are left to finish.
func PerObject[T any](ctx context.Context, p Pipeline[T], work func(ctx context.Context, key Key, object T) error) error {
	pipe.NotNil("stream.PerObject", p == nil || work == nil)
	group, running := errgroup.WithContext(scope.Cut(ctx))
	s := &supervisor[T]{ctx: running, group: group, work: work, calls: map[Key]*call{}}
	group.Go(func() error {
		return pipe.Drain(running, p, func(ev *Event[T]) error {
			switch ev.Type {
			case Added:
				s.start(ev.Key, ev.Object)
			case Deleted:
				s.stop(ev.Key)
			}
			return nil
		})
	})
	err := group.Wait()
	return cmp.Or(err, context.Cause(ctx))
}

// A supervisor is one run of PerObject.
type supervisor[T any] struct {
	ctx   context.Context
	group *errgroup.Group
	work  func(context.Context, Key, T) error

	mu    sync.Mutex
	calls map[Key]*call // the latest call for each key, until it has returned
}

type call struct {
	cancel   context.CancelFunc
	returned chan struct{}
}

func (s *supervisor[T]) start(key Key, object T) {
	ctx, cancel := context.WithCancel(s.ctx)
	this := &call{cancel: cancel, returned: make(chan struct{})}
	s.mu.Lock()
	earlier := s.calls[key]
	s.calls[key] = this
	s.mu.Unlock()

	s.group.Go(func() error {
		defer s.finish(key, this)
		if earlier != nil {
			<-earlier.returned
		}
		if ctx.Err() != nil {
			return nil // the object has gone meanwhile
		}
		err := s.work(ctx, key, object)
		if err == nil || ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("%s: %w", key, err)
	})
}

func (s *supervisor[T]) stop(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.calls[key]; running != nil {
		running.cancel()
	}
}

func (s *supervisor[T]) finish(key Key, done *call) {
	done.cancel()
	close(done.returned)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls[key] == done {
		delete(s.calls, key)
	}
}
