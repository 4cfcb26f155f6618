// Package listwatch runs the List/Watch stage: it drives a backend, sends a feed, and judges
// whether that feed is stale. Package backoff chooses its steps.
package listwatch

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
	"github.com/kubestream/kubestream/source"
)

const (
	defaultStallTimeout = 80 * time.Second
	minStallTimeout     = 2 * shortestWatch
	defaultPageSize     = 500
)

// A Session is one run of a source. It has two jobs, and keeps them apart:
//
//   - Following (list.go, watch.go, follow.go) needs only what an informer needs: a list and
//     a watch. If one of those fails, the step ends, and the reconnector chooses the next.
//   - Judging (health.go, check.go) decides whether the feed is stale. It makes requests of its
//     own, and their failures only let the view grow old. It never closes a watch that works.
//
// Each request has a goroutine, which sends its items straight to the feed:
//
//	list ──────┐
//	watches ───┼── lock ──► feed
//	probe ─────┘    ▲
//	health check ─► loop: starts and stops the requests, and sends Failure and Watching
//
// The loop runs on the caller's goroutine, inside [Session.List], [Session.Resume] or
// [Session.Follow]. Between two such steps, a watch that is still open goes on delivering.
type Session struct {
	ctx     context.Context
	cancel  context.CancelFunc
	typed   typedPart
	relists <-chan error
	name    string
	run     source.Run
	timing  timing
	traffic traffic

	requests sync.WaitGroup
	wakeUp   chan struct{} // a request has news for the loop

	// mutex guards the fields below, and the right to send. Whoever sends keeps it while the reader
	// holds the stream up, so the loop judges nothing meanwhile. It is a channel so that a wait for it can be cancelled.
	mutex     chan struct{}
	abilities source.Abilities
	cursor    string
	noCursor  bool // a change came without a cursor, so no watch can go on from here
	nextWake  time.Time

	list   listState
	follow followState
	health healthState
}

// typedPart is the part of a session that handles objects. The rest is compiled only once, whatever their type.
type typedPart interface {
	readList(c *call, how Listing) error
	readWatch(w *watch, req source.WatchRequest) error
	sendMarker(op source.Op, reason error) error
}

type typedSession[T any] struct {
	*Session
	backend source.Backend[T]
	out     pipe.Sender[source.Item[T]]
}

// NewSession returns a session that sends to out until ctx ends. A cursor says that
// the reader already has the objects as they were then. The caller must close the session.
func NewSession[T any](ctx context.Context, src source.Source[T], cursor string, out chan<- source.Item[T]) (*Session, error) {
	opts := src.Options
	opts.StallTimeout = min(cmp.Or(opts.StallTimeout, defaultStallTimeout), longestStall)
	opts.PageSize = cmp.Or(opts.PageSize, defaultPageSize)
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	switch {
	case opts.StallTimeout < minStallTimeout:
		return nil, pipe.AsMistake(fmt.Errorf("the stall timeout is %v, and must be at least %v", opts.StallTimeout, minStallTimeout))
	case opts.PageSize < 0:
		return nil, pipe.AsMistake(fmt.Errorf("the page size is %d, and must not be negative", opts.PageSize))
	}

	s := &Session{
		relists: scope.Of(ctx).Relists(),
		timing:  timing{opts.StallTimeout},
		traffic: traffic{epoch: time.Now().Add(-idle)},
		wakeUp:  make(chan struct{}, 1),
		mutex:   make(chan struct{}, 1),
		cursor:  cursor,
		health:  healthState{awaited: true},
	}
	s.typed = typedSession[T]{Session: s, backend: src.Backend, out: pipe.To(ctx, out)}
	s.ctx, s.cancel = context.WithCancel(scope.Cut(ctx))
	s.run.Options = opts
	s.run.OnAlive = func() { s.traffic.arrived() }
	if describer, ok := src.Backend.(source.Describer); ok {
		s.name = describer.Describe().Name
	}
	return s, nil
}

// Close ends all requests, and lets the backend release what it keeps for this run.
func (s *Session) Close() {
	s.cancel()
	s.requests.Wait()
	s.run.End()
}

// List sends the present state as a list, opens a watch from its cursor, and sends Watching.
func (s *Session) List(how Listing) Outcome {
	return s.step(true, func() { s.startList(how) })
}

// Resume opens a watch from the cursor. If the reader is waiting for Watching, it
// sends that only after the last of the changes that the server replays.
func (s *Session) Resume(how Resuming) Outcome {
	return s.step(true, func() {
		s.follow.served, s.follow.answeredAt = false, time.Time{}
		s.health.afterGap(how.Rejected)
		s.openWatch(false)
	})
}

// Follow goes on after a step that ended with Live, until the watch is lost.
func (s *Session) Follow() Outcome { return s.step(false, func() {}) }

// Report tells the reader that the feed is stale, until the next Watching.
func (s *Session) Report(reason error) error {
	if err := s.lock(s.ctx); err != nil {
		return err
	}
	defer s.unlock()
	return s.sendFailure(reason)
}

// step calls start, and then runs the loop until there is an outcome.
func (s *Session) step(untilLive bool, start func()) Outcome {
	if err := s.lock(s.ctx); err != nil {
		return Outcome{End: Failed, Err: err}
	}
	if untilLive {
		s.follow.heardAt = time.Now()
	}
	start()
	timer := time.NewTimer(s.timing.stall)
	defer timer.Stop()
	for {
		now := time.Now()
		s.nextWake = now.Add(s.timing.stall)
		if outcome := s.advance(untilLive, now); outcome.End != 0 {
			return s.finish(outcome)
		}
		timer.Reset(time.Until(s.nextWake))
		s.unlock()

		var (
			relist bool
			reason error
		)
		select {
		case <-s.wakeUp:
		case <-timer.C:
		case reason = <-s.relists:
			relist = true
		case <-s.ctx.Done():
		}
		if err := s.lock(s.ctx); err != nil {
			return Outcome{End: Failed, Err: err}
		}
		if relist {
			return s.finish(s.relistRequested(reason))
		}
	}
}

// advance does all that is due. It returns the zero Outcome if the step goes on.
func (s *Session) advance(untilLive bool, now time.Time) Outcome {
	s.abilities = s.run.Abilities()
	if s.list.call != nil {
		if outcome := s.tendList(now); outcome.End != 0 {
			return outcome
		}
	}
	if s.list.call != nil {
		return failedIf(s.judgeAge(now))
	}
	if outcome := s.tendChecks(now); outcome.End != 0 {
		return outcome
	}
	if (untilLive || s.health.awaited) && s.mayGoLive(now) {
		if err := s.goLive(); err != nil {
			return failedIf(err)
		}
		if untilLive {
			return Outcome{End: Live}
		}
	}
	if outcome := s.tendWatches(now); outcome.End != 0 {
		return outcome
	}
	return failedIf(s.judgeAge(now))
}

// relistRequested ends a step for a later stage. The reason is nil unless the view is wrong.
// The watch must go too, or its changes would overtake the list.
func (s *Session) relistRequested(reason error) Outcome {
	s.stopWatches()
	if reason == nil {
		return Outcome{End: NeedsList}
	}
	return Outcome{End: Wrong, Err: reason}
}

// finish completes the outcome of a step, and unlocks the session.
func (s *Session) finish(outcome Outcome) Outcome {
	defer s.unlock()
	if outcome.End != Live {
		s.stopList()
		s.stopCheck()
		s.keepBestWatch()
	}
	outcome.Reported = s.health.reported
	if !s.noCursor && !s.list.needed {
		outcome.Cursor = s.cursor
	}
	if outcome.End == Failed && !errors.Is(outcome.Err, source.ErrDone) && s.ctx.Err() == nil {
		s.tellBackend(outcome.Err)
	}
	return outcome
}

// tellBackend gives the backend the chance to leave a bad connection.
func (s *Session) tellBackend(failure error) {
	if s.abilities.Failed != nil {
		s.abilities.Failed(failure)
	}
}

func failedIf(err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	return Outcome{End: Failed, Err: err}
}

// named puts the verb and the collection before err.
func (s *Session) named(verb string, err error) error {
	verb = cmp.Or(Details(err).Verb, verb)
	if name := cmp.Or(s.name, s.abilities.Name); name != "" {
		verb += " " + name
	}
	return fmt.Errorf("%s: %w", verb, err)
}

// due reports whether a time has come. If not, it makes the loop wake up then.
func (s *Session) due(at, now time.Time) bool {
	if !now.Before(at) {
		return true
	}
	if at.Before(s.nextWake) {
		s.nextWake = at
	}
	return false
}

func (s *Session) wake() {
	select {
	case s.wakeUp <- struct{}{}:
	default:
	}
}

// lock returns an error in place of the lock once ctx has ended.
func (s *Session) lock(ctx context.Context) error {
	select {
	case s.mutex <- struct{}{}: // the usual case, for which a full select costs three times as much
	default:
		select {
		case s.mutex <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if ctx.Err() != nil {
		s.unlock()
		return context.Cause(ctx)
	}
	return nil
}

func (s *Session) unlock() { <-s.mutex }
