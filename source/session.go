package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kubestream/kubestream/internal/step"
)

// A Session makes the attempts of one run. An attempt starts with [Session.List] or
// [Session.Resume]. If that ends with Live, [Session.Follow] goes on until the attempt stops.
// A session never retries, and keeps no cursor from one attempt to the next. Its methods are for backoff.Reconnect.
type Session[T any] struct {
	ctx     context.Context
	out     chan<- Item[T]
	backend Backend[T]
	name    string
	saved   string
	run     Run
	met     bool        // the backend has had a request
	attempt *attempt[T] // nil between two attempts
}

// Saved returns the cursor of the checkpoint that the run starts from, or "" if it must start with a list.
func (s *Session[T]) Saved() string { return s.saved }

// Close ends the present attempt, and lets the backend release what it keeps for this run.
func (s *Session[T]) Close() {
	s.stop()
	s.run.End()
}

func (s *Session[T]) stop() {
	if s.attempt != nil {
		s.attempt.stop()
		s.attempt = nil
	}
}

// finish makes the outcome of a step. If err is not nil, end does not count.
func (s *Session[T]) finish(end step.End, err error) step.Outcome {
	a := s.attempt
	s.met = true
	outcome := step.Outcome{End: end, Cursor: a.cursor}
	if a.adrift {
		outcome.Cursor = ""
	}
	if err == nil && end == step.Live {
		return outcome
	}
	outcome.Watch = a.watchResult(err)
	s.stop()

	request, relist := errors.AsType[listRequested](context.Cause(a.ctx))
	switch {
	case s.ctx.Err() != nil:
		outcome.End, outcome.Err = step.Failed, context.Cause(s.ctx)
	case errors.Is(err, ErrDone):
		outcome.End, outcome.Err = step.Failed, err
	case relist && request.reason == nil:
		outcome.End = step.NeedsList
	case relist:
		outcome.End, outcome.Err = step.Wrong, request.reason
	case err == nil && end == step.Closed && outcome.Watch == step.Rejected:
		outcome.Err = s.named(a.verb, errEmptyWatch)
	case err != nil:
		outcome.End, outcome.Err = step.Failed, s.named(a.verb, err)
		if failed := s.run.abilities.Failed; failed != nil {
			failed(err)
		}
	}
	return outcome
}

// named puts the verb and the collection before err.
func (s *Session[T]) named(verb string, err error) error {
	if classed, ok := errors.AsType[*Error](err); ok {
		verb = cmp.Or(classed.Verb, verb)
	}
	if name := cmp.Or(s.name, s.run.abilities.Name); name != "" {
		verb += " " + name
	}
	return fmt.Errorf("%s: %w", verb, err)
}
