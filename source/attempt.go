package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// An attempt is a list or a resume, and the watches that follow it. Its context ends
// when the server is silent for the stall timeout, or when a later stage asks for a list.
type attempt[T any] struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	listener sync.WaitGroup
	out      pipe.Sender[Item[T]]
	backend  Backend[T]
	run      *Run

	verb       string // of the present request
	cursor     string
	adrift     bool      // a change came without a cursor, so no watch can go on from here
	answeredAt time.Time // when the server answered the list, or gave its head
	served     bool      // an earlier watch has worked
	watch      watch[T]  // the present watch, or the last one
}

// listRequested ends an attempt for a later stage. The reason is nil unless the view is wrong.
type listRequested struct{ reason error }

func (listRequested) Error() string { return "a later stage asked for a list" }

func (s *Session[T]) begin(verb, cursor string) *attempt[T] {
	s.stop()
	a := &attempt[T]{out: pipe.To(s.ctx, s.out), backend: s.backend, run: &s.run, verb: verb, cursor: cursor}
	a.ctx, a.cancel = context.WithCancelCause(scope.Cut(s.ctx))
	a.run.silence.Resume()
	a.run.silence.Start(a.run.StallTimeout, func() { a.cancel(fmt.Errorf("%w for %v", ErrStalled, a.run.StallTimeout)) })
	if link := scope.Of(s.ctx); link.Relists() != nil {
		a.listener.Go(func() {
			select {
			case reason := <-link.Relists():
				a.cancel(listRequested{reason})
				if _, taken := errors.AsType[listRequested](context.Cause(a.ctx)); !taken {
					link.Relist(reason) // the attempt had just ended for another reason
				}
			case <-a.ctx.Done():
			}
		})
	}
	s.attempt = a
	return a
}

func (a *attempt[T]) stop() {
	a.run.silence.Stop()
	a.cancel(nil)
	a.listener.Wait()
	a.watch.close()
}

// explain returns the reason why the attempt was cancelled, in place of the backend's error.
// A backend may report a cancelled watch as one that the server ended normally.
func (a *attempt[T]) explain(err error) error {
	if err == nil || a.ctx.Err() == nil {
		return err
	}
	if cause := context.Cause(a.ctx); !errors.Is(err, cause) {
		return cause
	}
	return err // which may add where the request was stuck
}

// send passes an item on. The stall timer pauses while the reader holds the stream up.
func (a *attempt[T]) send(item *Item[T]) error {
	if err := item.validate(); err != nil {
		return err
	}
	if item.Err != nil && item.Op == Put {
		key := stream.Key{Namespace: item.Namespace, Name: item.Name}
		a.run.Logger.Warn("skipping an object that cannot be decoded", zap.Stringer("key", key), zap.Error(item.Err))
	}
	if a.out.Try(item) {
		return nil
	}
	a.run.silence.Pause()
	defer a.run.silence.Resume()
	return a.out.Wait(a.ctx, item)
}

// pass sends an item of a watch on, and moves the cursor. The cursor never moves back, whatever the server sends.
func (a *attempt[T]) pass(item *Item[T]) error {
	now := a.run.silence.Heard()
	behind := a.run.before(item.Cursor, a.cursor)
	switch {
	case item.Op == Progress && (item.Cursor == "" || item.Cursor == a.cursor || behind):
		return nil
	case behind:
		item.Cursor = a.cursor
	case item.Op <= Delete:
		// A change is proof of the store. Progress is not, since a cache can send that by itself.
		a.run.provedAt, a.adrift = now, a.adrift || item.Cursor == ""
	}
	if err := a.send(item); err != nil {
		return err
	}
	a.cursor, a.watch.moved = cmp.Or(item.Cursor, a.cursor), true
	return nil
}

// goLive tells dedup that the feed has caught up.
func (a *attempt[T]) goLive() error {
	if err := context.Cause(a.ctx); err != nil {
		return err
	}
	a.run.Synced = true
	return a.send(&Item[T]{Op: Watching, Cursor: a.cursor})
}
