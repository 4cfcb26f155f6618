package listwatch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/source"
)

var (
	errUnproved = errors.New("the watch is open, but no consistent read confirms it")
	errBehind   = errors.New("the watch has fallen behind the server")
)

// unproved is the reason for Stale after a health check has failed. A refusal speaks for itself.
func unproved(failure error) error {
	if source.ClassOf(failure) == source.Refused {
		return failure
	}
	return fmt.Errorf("%w: %w", errUnproved, failure)
}

// healthState is the evidence on which the session sends Failure and Watching, which dedup turns into Stale and Synced.
// This is one of two places that decide on Stale. The other is package backoff, when a list or a watch has failed.
//
// A view is as old as the last moment at which the feed is known to have had everything. That takes two things:
//
//  1. The server had everything: it could reach its store, and its cache was up to date. The
//     backend's health check shows this, and sets provedAt.
//  2. The feed had everything that the server had. A bookmark on an idle watch shows this. So does a probe,
//     which is a short watch beside the main one, if it brings nothing. So does a cursor that reaches
//     the head, which is the server's present cursor. Each sets drainedAt.
//
// A change shows neither, since it may have been on its way for minutes.
type healthState struct {
	provedAt, drainedAt time.Time

	synced   bool  // the feed has sent Watching at least once
	awaited  bool  // the reader is waiting for Watching
	reported error // the reason that the reader has for that; nil if there is none

	// After a gap in the watch, the head must be read, and then be reached.
	needsHead, needsReplay bool
	head                   *headReading // nil if there is none to reach
	rejected               bool         // as in Resuming
	needsProof             bool         // the list may have come from a cache that a restore has left wrong
	needsSuccessor         bool         // the watch may be on a broken replica
	needsList              bool         // the replay cannot be shown to be over

	check         *check // the one that is running
	retry         retry
	storeIsBehind bool // the last check found the store before the cursor
	unanswered    int  // checks in a row that got no answer
}

func (h *healthState) afterList(askedAt time.Time) {
	*h = healthState{
		provedAt: askedAt, drainedAt: askedAt,
		synced: h.synced, awaited: true, reported: h.reported, needsProof: true,
	}
}

func (h *healthState) afterGap(rejected bool) {
	h.needsHead, h.needsReplay, h.rejected = true, h.awaited, rejected
	h.head, h.needsSuccessor, h.needsList = nil, false, false
	h.retry.at, h.storeIsBehind = time.Time{}, false
}

// catchingUp reports whether the reader waits for the end of a replay.
func (s *Session) catchingUp() bool { return s.health.awaited && s.health.needsReplay }

// excuse keeps the view from growing old during a time for which the reader held the stream up.
func (s *Session) excuse(d time.Duration) {
	h := &s.health
	h.provedAt, h.drainedAt = h.provedAt.Add(d), h.drainedAt.Add(d)
	s.list.askedAt = s.list.askedAt.Add(d)
	if h.head != nil {
		h.head.askedAt, h.head.answeredAt = h.head.askedAt.Add(d), h.head.answeredAt.Add(d)
	}
}

// noteProgress looks whether the cursor has reached the head.
func (s *Session) noteProgress() {
	h := &s.health
	if h.head == nil || !reached(s.abilities, s.cursor, h.head.cursor) {
		return
	}
	h.drainedAt = later(h.drainedAt, h.head.askedAt)
	h.head, h.needsReplay = nil, false
	s.wake()
}

// noteHeartbeat takes note of a watch that says that it has nothing to send.
func (s *Session) noteHeartbeat(w *watch, now time.Time) {
	h := &s.health
	if now.Sub(w.quietSince) < idle {
		return
	}
	h.drainedAt = now
	s.wakeIfAwaited()
	switch {
	case !s.catchingUp():
		h.head = nil
	case h.head == nil || w == s.follow.previous || h.needsSuccessor:
	case now.Sub(h.head.answeredAt) < idle/2:
		// The head may be newer than all that this watch could bring.
	case h.head.lags && w.isProbe && !w.ended():
		// Its bookmark may still come.
	case h.head.lags && w.isProbe && !h.head.probed:
		h.head.probed = true // a busy server may miss one bookmark, and a list costs far more than a second probe
	case h.head.lags:
		h.needsList = true
	default:
		h.head, h.needsReplay = nil, false
	}
}

func (s *Session) wakeIfAwaited() {
	if s.health.awaited {
		s.wake()
	}
}

// A backend that cannot give the evidence is judged by its silence alone.
func (s *Session) canProve() bool     { return s.abilities.Prove != nil || s.abilities.Head != nil }
func (s *Session) canShowDrain() bool { return s.abilities.Head != nil || s.overlaps() }

func (s *Session) proofIsDue(now time.Time) bool {
	return s.canProve() && s.due(s.health.provedAt.Add(s.timing.proofDue()), now)
}

func (s *Session) drainIsDue(now time.Time) bool {
	return s.canShowDrain() && s.due(s.health.drainedAt.Add(s.timing.drainDue(s.overlaps())), now)
}

// judgeAge sends Failure once a healthy view is too old.
func (s *Session) judgeAge(now time.Time) error {
	h := &s.health
	if h.reported != nil || !h.synced {
		return nil
	}
	var reason error
	switch oldest := s.timing.oldest(); {
	case s.canProve() && s.due(h.provedAt.Add(oldest), now):
		failure := h.retry.err
		if failure == nil {
			failure = silentFor((oldest - s.timing.proofDue()).Round(time.Second))
			h.unanswered++
		}
		reason = unproved(failure)
	case s.canShowDrain() && s.due(h.drainedAt.Add(oldest), now):
		failure := cmp.Or(h.retry.err, s.follow.retry.err)
		if failure == nil {
			return s.reportStale(errBehind) // another connection would be no faster
		}
		reason = unproved(failure)
	default:
		return nil
	}
	if s.list.call == nil {
		s.suspect(reason)
	}
	return s.reportStale(reason)
}

// suspect asks for another connection, which may lead to a better replica. The watch stays open until it has a
// successor there. An overloaded server is left alone: its refusals are no evidence either way.
func (s *Session) suspect(reason error) {
	if Overloaded(reason) {
		return
	}
	s.stopCheck()
	s.tellBackend(reason)
	h := &s.health
	h.needsHead, h.needsReplay, h.needsSuccessor, h.head = true, true, true, nil
	if h.reported == nil {
		h.retry.at = time.Time{}
	}
	s.wake()
}

// reportStale sends Failure, unless the reader has that reason already.
func (s *Session) reportStale(reason error) error {
	reason = s.named("watch", reason)
	if SameReason(reason, s.health.reported) {
		return nil
	}
	s.run.Logger.Warn("the view is stale", zap.Error(reason))
	return s.sendFailure(reason)
}

func (s *Session) sendFailure(reason error) error {
	s.health.awaited, s.health.reported = true, reason
	return s.typed.sendMarker(source.Failure, reason)
}

// mayGoLive reports whether the feed may send Watching.
func (s *Session) mayGoLive(now time.Time) bool {
	h, w := &s.health, s.follow.current
	switch {
	case !w.opened.Load():
		return false
	case !h.awaited:
		return true
	case h.storeIsBehind:
		return false
	case s.list.fresh:
		return h.check == nil || s.due(h.check.askedAt.Add(listCheckWait), now)
	case w.ended() && !errors.Is(w.err, source.ErrRenew) && !w.moved:
		return false
	case s.list.pending && h.needsHead && h.retry.err != nil:
		// An informer would have this list by now, so a head that cannot be read must not keep it back.
		return s.due(later(w.askedAt, s.traffic.lastArrival()).Add(idle), now)
	case h.needsHead || h.needsReplay:
		return false
	case h.rejected && !w.moved && !w.renewal && !s.due(w.askedAt.Add(idle), now):
		return false
	default:
		return !s.proofIsDue(now) && !s.drainIsDue(now)
	}
}

// goLive tells dedup that the feed has caught up.
func (s *Session) goLive() error {
	h := &s.health
	if h.reported != nil && h.retry.err == nil {
		h.retry = retry{}
	}
	h.synced, h.awaited, h.reported = true, false, nil
	h.rejected, h.needsReplay = false, false
	s.list.pending, s.list.fresh = false, false
	s.follow.outage = outage{}
	defer s.openGate()
	return s.typed.sendMarker(source.Watching, nil)
}
