package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubestream/kubestream/source"
)

// This file gathers the evidence that health.go judges. Nothing here waits for a request.

// A check is a read of the server's head, or a health check. Its results are set once it has ended.
type check struct {
	call
	patience time.Duration
	head     *headReading // nil for a health check
	provedAt time.Time
}

// A headReading is where the server was at one moment.
type headReading struct {
	cursor              string // empty if the server will not tell
	lags                bool   // the watch may come from a replica that has not got there
	probed              bool   // one probe has ended without getting there
	askedAt, answeredAt time.Time
}

// tendChecks takes the result of a check that has ended, and asks for the evidence that is due.
func (s *Session) tendChecks(now time.Time) Outcome {
	h := &s.health
	if c := h.check; c != nil && !c.ended() && s.due(c.askedAt.Add(c.patience), now) {
		c.stop(silentFor(c.patience))
	}
	if c := h.check; c != nil && c.ended() {
		h.check = nil
		if outcome := s.checkEnded(c, now); outcome.End != 0 {
			return outcome
		}
	}
	if !s.follow.current.opened.Load() {
		return Outcome{} // a server that refuses watches should not have to answer anything else
	}
	if h.check == nil && s.due(h.retry.at, now) {
		s.startCheck(now)
	}

	// Without the head, only a list can end a busy replay. It is of no use on a server that refuses the probes.
	blind := s.catchingUp() && h.head != nil && h.head.cursor == "" && s.follow.retry.err == nil
	if h.needsList || blind && s.due(h.head.answeredAt.Add(blindReplay), now) {
		return Outcome{End: NeedsList, Watch: Served}
	}
	if s.follow.probe == nil && s.overlaps() {
		s.startProbe(now)
	}
	return Outcome{}
}

// startCheck starts the check that is most needed, if any is.
func (s *Session) startCheck(now time.Time) {
	h := &s.health
	switch {
	case h.needsHead && s.abilities.Head == nil:
		s.headRead(&headReading{askedAt: now, answeredAt: s.follow.current.askedAt})
	case h.needsHead:
		s.readHead()
	case s.catchingUp():
	case h.needsProof && s.abilities.Prove != nil:
		s.prove(h.provedAt)
	case s.proofIsDue(now):
		// A proof that would be due again at once is of no use.
		s.prove(now.Add(s.timing.share(1) - s.timing.proofDue()))
	case h.head == nil && s.abilities.Head != nil && s.drainIsDue(now) && (!s.overlaps() || s.isBusy(now)):
		s.readHead()
	}
}

// isBusy reports whether changes are arriving. Such a watch may have no pause in which to show that it has caught up.
func (s *Session) isBusy(now time.Time) bool {
	return now.Sub(s.traffic.lastArrival()) < lull || now.Sub(s.follow.changedAt) < s.timing.share(10)
}

func (s *Session) newCheck() *check {
	s.publishSynced()
	s.health.check = &check{call: s.newCall(), patience: s.timing.patience(s.health.unanswered)}
	s.due(s.health.check.askedAt.Add(s.health.check.patience), s.health.check.askedAt)
	return s.health.check
}

func (s *Session) readHead() {
	c := s.newCheck()
	c.head = &headReading{askedAt: c.askedAt}
	abilities, cursor, askLags := s.abilities, s.cursor, s.catchingUp() && s.abilities.Lags != nil
	s.start(&c.call, func() (err error) {
		c.head.cursor, err = headAfter(c.ctx, abilities, cursor)
		if err == nil && askLags && c.head.cursor != "" && !reached(abilities, cursor, c.head.cursor) {
			c.head.lags, err = abilities.Lags(c.ctx, c.head.cursor)
		}
		c.head.answeredAt = time.Now()
		return err
	})
}

// headAfter reads the head, and looks for a store that was restored to before the cursor.
// A watch would not tell: it would wait, and then skip the gap without an error.
func headAfter(ctx context.Context, abilities source.Abilities, cursor string) (string, error) {
	head, err := abilities.Head(ctx, cursor)
	if err == nil && before(abilities, head, cursor) {
		return "", &source.Error{Class: source.Expired, Err: fmt.Errorf("%w, from %s to %s", source.ErrRewound, cursor, head)}
	}
	return head, err
}

// prove makes the health check. A server that has lost its store can keep a watch open, and even show progress on it.
func (s *Session) prove(since time.Time) {
	c := s.newCheck()
	abilities, cursor := s.abilities, s.cursor
	s.start(&c.call, func() (err error) {
		if abilities.Prove != nil {
			c.provedAt, err = abilities.Prove(c.ctx, cursor, since)
		} else {
			c.provedAt = c.askedAt
			_, err = headAfter(c.ctx, abilities, cursor)
		}
		if err == nil && c.provedAt.Before(since) {
			err = errNoProof
		}
		return err
	})
}

var errNoProof = errors.New("the backend has not made its health check")

func (s *Session) stopCheck() {
	if c := s.health.check; c != nil {
		c.stop(nil)
		s.health.check = nil
	}
}

func (s *Session) checkEnded(c *check, now time.Time) Outcome {
	h := &s.health
	wasBehind := h.storeIsBehind
	h.storeIsBehind = errors.Is(c.err, source.ErrRewound)
	switch {
	case h.storeIsBehind && !wasBehind && Details(c.err).Unconfirmed:
		h.retry.at = now.Add(restoreConfirmation)
		return Outcome{}
	case h.storeIsBehind:
		s.stopWatches() // they belong to a history that was undone
		return failedIf(s.named("watch", c.err))
	case source.ClassOf(c.err) == source.Fatal:
		return failedIf(s.named("watch", c.err))
	case c.err != nil:
		return failedIf(s.checkFailed(c, now))
	}
	h.unanswered = 0
	if h.reported == nil {
		h.retry = retry{}
	}
	h.retry.err = nil // on a stale feed the delay stays long, since the next check may be the one that keeps failing
	if c.head != nil {
		s.headRead(c.head)
	} else {
		h.provedAt, h.needsProof = later(h.provedAt, c.provedAt), false
	}
	return Outcome{}
}

// checkFailed sets the next attempt. On a healthy stream it does nothing more: the view's age decides.
func (s *Session) checkFailed(c *check, now time.Time) error {
	h := &s.health
	if errors.Is(c.err, source.ErrRenew) {
		h.retry.failed(errNoProof, s.timing, now)
		s.follow.renewAt = now
		return nil
	}
	h.retry.failed(c.err, s.timing, now)
	if errors.Is(c.err, source.ErrStalled) {
		h.unanswered++
		h.retry.at = now // it has waited long enough
	}
	if !h.awaited || s.list.fresh {
		return nil
	}
	reason := unproved(c.err)
	s.suspect(reason)
	return s.reportStale(reason)
}

func (s *Session) headRead(head *headReading) {
	h := &s.health
	h.head, h.needsHead = head, false
	switch {
	case head.cursor != "":
		s.follow.answeredAt = head.answeredAt
		if s.abilities.Prove == nil {
			h.provedAt = head.askedAt
		}
	case !s.catchingUp():
		h.head, h.drainedAt = nil, head.askedAt // the server offers no evidence, which is no reason for Stale
	}
	s.noteProgress()
	if h.needsSuccessor {
		h.needsSuccessor = false
		s.openWatch(true)
	}
}

// startProbe starts a probe if one is due, and if the watch is quiet enough for it to show anything.
func (s *Session) startProbe(now time.Time) {
	h, f := &s.health, &s.follow
	length := shortestWatch
	switch {
	case s.list.fresh || f.current.ended():
		return
	case h.rejected && !s.due(f.current.askedAt.Add(idle), now):
		return // the server may be about to reject this watch too
	case s.catchingUp() && h.head != nil:
		if h.head.lags {
			length = s.timing.bookmarkedProbe()
		}
	case s.buffered():
		// The proxy lets changes through only at the end of a response. The bookmarks keep the cursor from expiring.
		length = s.timing.bookmarkedProbe()
		f.current.wasBuffered = true
		if !s.due(later(f.probeEndedAt, s.traffic.lastArrival()).Add(s.timing.pollGap()), now) {
			return
		}
	case !s.drainIsDue(now):
		return
	case !s.due(f.changedAt.Add(s.timing.share(10)), now):
		return // the next change is likely to reach the head, which is cheaper
	}
	if !s.due(later(s.traffic.lastArrival().Add(lull), f.retry.at), now) {
		return
	}
	s.publishSynced()
	f.probe = &watch{isProbe: true}
	s.startWatch(f.probe, source.WatchRequest{Timeout: length})
}
