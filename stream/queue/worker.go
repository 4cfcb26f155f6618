package queue

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/stream"
)

// After is what a handler returns when it has succeeded and wants to run again after
// delay. If the key changes first, it runs at once and the timer is cancelled.
func After(delay time.Duration) error { return afterError(delay) }

type afterError time.Duration

func (e afterError) Error() string { return "run again after " + time.Duration(e).String() }

// GiveUp is what a handler returns for a failure that retrying will not fix. The key
// runs again only when it changes. GiveUp(nil) is nil.
func GiveUp(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// serve is one worker.
func (q *Queue) serve(ctx context.Context) {
	for {
		key, shutDown := q.work.Get()
		if shutDown {
			return
		}
		if ctx.Err() == nil {
			q.run(ctx, key)
		}
		q.work.Done(key)
	}
}

func (q *Queue) run(ctx context.Context, key stream.Key) {
	req, ok := q.begin(key)
	if !ok {
		if req.first {
			q.handledFirst()
		}
		return
	}
	if req.resetsBackoff {
		q.limiter.Forget(key)
	}
	start := time.Now()
	err := q.handle(ctx, key)
	q.count(func(s *Stats) {
		s.Running--
		s.Runs++
		s.WaitTime += start.Sub(req.since)
		s.HandleTime += time.Since(start)
	})
	if ctx.Err() != nil {
		return // a handler that was interrupted has neither failed nor finished
	}
	q.scheduleNext(key, err)
	if req.first {
		q.handledFirst()
	}
}

// begin takes the request of a key, and reports whether the handler is to run.
func (q *Queue) begin(key stream.Key) (req request, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	req, ok = q.due[key]
	if !ok {
		return req, false
	}
	delete(q.due, key)
	if skip := q.skips[key]; skip != nil {
		skip.missed = true
		return req, false
	}
	if input := q.unlistedInput(key); input != nil {
		input.holdBack(key, req)
		return req, false
	}
	q.stats.Running++
	return req, true
}

// scheduleNext decides from the result of a run when the key runs again.
func (q *Queue) scheduleNext(key stream.Key, err error) {
	switch verdict := verdictOf(err).(type) { //nolint:errorlint // verdictOf has unwrapped it
	case nil:
		q.limiter.Forget(key)
	case afterError:
		q.limiter.Forget(key)
		q.addAfter(key, time.Duration(verdict))
	case finalError:
		q.limiter.Forget(key)
		q.count(func(s *Stats) { s.GivenUp++ })
		q.log.Error("giving up", zap.Stringer("key", key), zap.Error(err))
	default:
		delay := q.limiter.When(key)
		q.count(func(s *Stats) { s.Retries++ })
		if failures := q.limiter.NumRequeues(key); worthLogging(failures) {
			q.log.Warn("will retry", zap.Stringer("key", key), zap.Int("failures", failures), zap.Duration("after", delay), zap.Error(err))
		}
		q.addAfter(key, delay)
	}
}

// verdictOf finds the result of After or GiveUp in a wrapped error. Unlike errors.As, it does
// not look into several joined errors, because one of the others may need a retry.
func verdictOf(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		switch inner := inner.(type) { //nolint:errorlint // this loop unwraps
		case afterError, finalError:
			return inner
		case interface{ Unwrap() []error }:
			if parts := inner.Unwrap(); len(parts) == 1 {
				return verdictOf(parts[0])
			}
		}
	}
	return err
}
