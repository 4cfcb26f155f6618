package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// A Session makes the attempts of one run. An attempt starts with [Session.List] or
// [Session.Resume]. If that ends with Live, [Session.Follow] goes on until the attempt stops.
// A session never retries, and keeps no cursor from one attempt to the next.
type Session[T any] struct {
	ctx     context.Context
	out     chan<- Item[T]
	backend Backend[T]
	name    string
	run     Run
	met     bool        // the backend has had a request
	attempt *attempt[T] // nil between two attempts
}

// An Outcome says how a step of an attempt ended.
type Outcome struct {
	End End

	// Err is the reason for Failed and for Wrong, and for Closed if the watch was Rejected.
	// A request's error names the verb and the collection, and keeps its [Class].
	Err error

	// Cursor is how far the attempt got. It is empty if a watch cannot go on from there.
	Cursor string

	// Watch says what became of the last watch, unless the attempt stopped outside of one.
	Watch WatchResult
}

// End is the kind of an [Outcome]. After any but Live, the attempt is over and no request is open.
type End uint8

// The ways for a step to end.
const (
	// Live means that the feed has caught up with the server, and has sent Watching.
	Live End = iota + 1
	// Closed means that the server ended the watch early, without an error.
	Closed
	// NeedsList means that nothing has failed, but that only a list can go on from here.
	NeedsList
	// Wrong means that a later stage has found the view wrong.
	Wrong
	// Failed means that a request failed, that the context ended, or that a finite backend is done.
	Failed
)

// A WatchResult says how well a watch had worked before it ended. It is zero if there was no watch.
type WatchResult uint8

// The results of a watch.
const (
	// Unanswered means that the watch did not work, and that the server may not have been there at all.
	Unanswered WatchResult = iota + 1
	// Rejected means that the server was there, but ended the watch before it had brought anything.
	// Some servers and proxies refuse an old cursor in this way.
	Rejected
	// Served means that the watch had brought something, or had been open for a while.
	Served
)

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
func (s *Session[T]) finish(end End, err error) Outcome {
	a := s.attempt
	s.met = true
	outcome := Outcome{End: end, Cursor: a.cursor}
	if a.adrift {
		outcome.Cursor = ""
	}
	if err == nil && end == Live {
		return outcome
	}
	outcome.Watch = a.watchResult(err)
	s.stop()

	request, relist := errors.AsType[listRequested](context.Cause(a.ctx))
	switch {
	case s.ctx.Err() != nil:
		outcome.End, outcome.Err = Failed, context.Cause(s.ctx)
	case errors.Is(err, ErrDone):
		outcome.End, outcome.Err = Failed, err
	case relist && request.reason == nil:
		outcome.End = NeedsList
	case relist:
		outcome.End, outcome.Err = Wrong, request.reason
	case err == nil && end == Closed && outcome.Watch == Rejected:
		outcome.Err = s.named(a.verb, errEmptyWatch)
	case err != nil:
		outcome.End, outcome.Err = Failed, s.named(a.verb, err)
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
