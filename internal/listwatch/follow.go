package listwatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/kubestream/kubestream/source"
)

var errEmptyWatch = &source.Error{Class: source.Busy, Err: errors.New("the server keeps closing the watch at once")}

// followState is the session's watches. Only a backend with the ability Overlap has more than one.
type followState struct {
	current  *watch // the newest; nil if there is none
	previous *watch // stays open until current is seen to work
	probe    *watch

	renewAt time.Time // when current is due for a successor
	retry   retry     // of successors and probes
	proxy   idleProxy

	heardAt      time.Time // the last sign of life other than the bytes of a list or a watch
	changedAt    time.Time // when a watch last brought a change
	probeEndedAt time.Time
	answeredAt   time.Time // when the server gave a list or its head, since the last List or Resume
	served       bool      // a watch has worked since the last List or Resume

	outage outage
}

// An outage is the latest failure of a watch after which the server did not tell its head either.
type outage struct {
	watchErr error
	at       time.Time
}

// explains reports whether a watch has failed in the same way so soon after that asking again would only add to the server's load.
func (o outage) explains(watchErr error, now time.Time) bool {
	return now.Sub(o.at) < outageMemory && SameReason(o.watchErr, watchErr)
}

// openWatch starts a new current watch. The one before it stays open if the backend allows that.
func (s *Session) openWatch(optional bool) *watch {
	f, now := &s.follow, time.Now()
	s.keepBestWatch()
	if !s.overlaps() {
		s.stopWatches()
	}
	req := source.WatchRequest{Timeout: s.timing.watchTimeout(), Lifetime: longWatch + rand.N(watchJitter).Truncate(time.Second)}
	if s.catchingUp() && s.health.retry.err == nil {
		req.Timeout = shortestWatch // so that a backend without probes soon shows that its replay is over
	}
	if limit := f.proxy.longestWatch(f.changedAt, now); limit > 0 {
		req.Timeout, req.Lifetime = min(req.Timeout, limit), limit
	}

	s.publishSynced()
	f.previous = f.current
	f.current = &watch{optional: optional && f.previous != nil}
	f.renewAt = now.Add(renewAfter + rand.N(watchJitter))
	s.startWatch(f.current, req)
	return f.current
}

// handOverTo closes the previous watch once the current one, or a probe made after it, has come level with it.
func (s *Session) handOverTo(w *watch) {
	f := &s.follow
	if f.previous == nil || w == f.previous || w.position != s.cursor || w.askedAt.Before(f.current.askedAt) {
		return
	}
	if w.isProbe && (!f.current.opened.Load() || f.current.openedIn >= idle) {
		return // a backend may give up waiting for the server's answer, so that watch may still be hanging
	}
	f.previous.cancel(nil)
	f.previous = nil
	f.retry = retry{}
}

// keepBestWatch stops all watches but the one that is most likely to work.
func (s *Session) keepBestWatch() {
	f := &s.follow
	stop(&f.probe)
	if f.previous != nil && !f.previous.ended() {
		// The current watch has not been seen to work, or the previous one would have been closed.
		stop(&f.current)
		f.current, f.previous = f.previous, nil
	}
	f.previous = nil
	if f.current != nil && (f.current.ended() || !f.current.opened.Load() || !s.overlaps()) {
		stop(&f.current)
	}
}

func (s *Session) stopWatches() {
	stop(&s.follow.probe)
	stop(&s.follow.previous)
	stop(&s.follow.current)
}

func stop(w **watch) {
	if *w != nil {
		(*w).stop(nil)
		*w = nil
	}
}

// tendWatches deals with the watches that have ended, and renews the current one when that is due.
func (s *Session) tendWatches(now time.Time) Outcome {
	f := &s.follow
	if p := f.previous; p != nil && (p.ended() || s.due(p.askedAt.Add(p.length+s.timing.stall), now)) {
		stop(&f.previous) // if it has outlived its length, its connection is dead
	}
	if p := f.probe; p != nil && !p.ended() && s.due(p.askedAt.Add(p.length+s.timing.patience(0)), now) {
		p.stop(silentFor(s.timing.patience(0)))
	}
	if f.probe != nil && f.probe.ended() {
		if outcome := s.probeEnded(now); outcome.End != 0 {
			return outcome
		}
	}
	if f.current.ended() {
		return s.watchEnded(now)
	}
	if s.noCursor && f.current.length > s.timing.stall && s.due(s.lastHeard().Add(s.timing.share(64)), now) {
		return Outcome{End: NeedsList, Watch: Served} // a long watch has gone quiet, and no probe can start without a cursor
	}
	if s.stalled(now) {
		return s.watchStalled(now)
	}
	if s.overlaps() && f.previous == nil && s.due(later(f.renewAt, f.retry.at), now) {
		s.openWatch(true)
	}
	return Outcome{}
}

// watchEnded deals with the end of the current watch.
func (s *Session) watchEnded(now time.Time) Outcome {
	f := &s.follow
	w := f.current
	defer s.wake() // so that the loop looks at the new state
	why := s.endingOf(w, now)
	if why == ranOut {
		s.noteRanOut(w, now)
	}
	if f.previous != nil && w.optional && source.ClassOf(w.err) != source.Fatal {
		f.current, f.previous = f.previous, nil
		f.renewAt = now
		return s.extraWatchFailed(w, now)
	}

	switch {
	case errors.Is(w.err, source.ErrDone):
		if s.health.awaited && w.opened.Load() {
			if err := s.goLive(); err != nil { // nothing can come after this
				return failedIf(err)
			}
		}
		return failedIf(w.err)
	case why == closedOffTime:
		outcome := Outcome{End: Closed}
		outcome.Watch, _ = s.resultOf(w, now)
		if outcome.Watch == Rejected {
			outcome.Err = s.named("watch", errEmptyWatch)
		}
		return outcome
	case why == failed && w.renewal && !w.moved && expired(w.err) && now.Sub(w.askedAt) < 2*shortestWatch:
		return Outcome{End: NeedsList, Watch: Served} // a quiet watch without progress has outlived the server's history
	case why == failed:
		result, err := s.resultOf(w, now)
		return Outcome{End: Failed, Err: s.named("watch", err), Watch: result}
	case s.noCursor:
		return Outcome{End: NeedsList, Watch: Served}
	}
	f.served = f.served || w.moved || now.Sub(w.askedAt) >= lateRefusal
	if why == cutByProxy {
		s.health.needsHead = true // the cut may have been a restart after all
	}
	s.openWatch(false).renewal = true
	return Outcome{}
}

func expired(err error) bool {
	return source.ClassOf(err) == source.Expired && !errors.Is(err, source.ErrRewound)
}

// noteRanOut takes a watch that has ended on time as a sign of life, and as a heartbeat.
func (s *Session) noteRanOut(w *watch, now time.Time) {
	s.follow.heardAt = now
	if w.position == s.cursor {
		s.noteHeartbeat(w, now)
		s.handOverTo(w)
	}
}

func (s *Session) probeEnded(now time.Time) Outcome {
	f := &s.follow
	probe := f.probe
	f.probe, f.probeEndedAt = nil, now
	defer s.wake()
	switch why := s.endingOf(probe, now); {
	case why == ranOut:
		f.retry = retry{}
		s.noteRanOut(probe, now)
	case why == renewed:
	case errors.Is(probe.err, errMissed):
		return Outcome{End: Failed, Err: s.named("watch", errMissed), Watch: Served}
	case source.ClassOf(probe.err) == source.Fatal:
		return failedIf(s.named("watch", probe.err))
	case expired(probe.err) && probe.repeats(f.current):
		// The current watch is about to be refused too. Ending it now gives the same outcome whichever refusal comes first.
		f.current.stop(probe.err)
	default:
		if why == closedOffTime || source.ClassOf(probe.err) != source.Lost {
			f.heardAt = now // a refusal is no silence
		}
		return s.extraWatchFailed(probe, now)
	}
	return Outcome{}
}

// extraWatchFailed deals with a successor or a probe that has failed. The feed goes on with the watch that it has.
func (s *Session) extraWatchFailed(w *watch, now time.Time) Outcome {
	// A list gives a new cursor, but one each minute is enough for a server that refuses them all.
	if expired(w.err) && now.Sub(s.list.endedAt) >= s.timing.share(60) {
		return Outcome{End: NeedsList}
	}
	err := w.err
	if errors.Is(err, io.EOF) {
		err = errEmptyWatch
	}
	s.follow.retry.failed(err, s.timing, now)
	return Outcome{}
}

// stalled reports whether the server has been silent for the stall timeout.
func (s *Session) stalled(now time.Time) bool {
	return s.due(s.lastHeard().Add(s.timing.stall), now)
}

func (s *Session) lastHeard() time.Time {
	return later(s.traffic.lastArrival(), later(s.follow.heardAt, s.health.drainedAt))
}

// forgiveSilence takes d off the present silence.
func (s *Session) forgiveSilence(d time.Duration) {
	heard := s.lastHeard()
	s.follow.heardAt = heard.Add(min(d, time.Since(heard)))
}

func (s *Session) stallError() error { return silentFor(s.timing.stall) }

func silentFor(d time.Duration) error { return fmt.Errorf("%w for %v", source.ErrStalled, d) }

// watchStalled ends the step after the stall timeout. A watch that can overlap stays open, in case it was only quiet.
func (s *Session) watchStalled(now time.Time) Outcome {
	w := s.follow.current
	err := s.stallError()
	// A request that is given up may add where it was stuck.
	switch probe := s.follow.probe; {
	case !s.overlaps() || !w.opened.Load() || s.follow.previous != nil:
		w.stop(err)
		err = w.err
	case probe != nil:
		probe.stop(err)
		if errors.Is(probe.err, source.ErrStalled) {
			err = probe.err
		}
	}
	outcome := Outcome{End: Failed, Err: s.named("watch", err), Watch: Unanswered}
	if w.opened.Load() && now.Sub(w.askedAt) >= shortestWatch || s.follow.served {
		outcome.Watch = Served
	}
	return outcome
}

// resultOf says how well a watch had worked before it ended, and with which error to report it.
func (s *Session) resultOf(w *watch, now time.Time) (WatchResult, error) {
	age, class, closed := now.Sub(w.askedAt), source.ClassOf(w.err), errors.Is(w.err, io.EOF)
	refused := class == source.Busy && age < lateRefusal
	switch {
	case w.moved || s.follow.served:
		return Served, w.err
	case !refused && w.opened.Load() && age >= min(shortestWatch, w.length*9/10):
		return Served, w.err
	case now.Sub(s.follow.answeredAt) < lateRefusal:
		return Rejected, w.err
	case Overloaded(w.err) || class == source.Expired || class == source.Fatal:
		return Unanswered, w.err
	case s.follow.outage.explains(w.err, now):
		return Unanswered, w.err
	}

	// The cursor is to blame only if the server answers other requests.
	switch head, err := s.askHeadBriefly(); {
	case Overloaded(err):
		return Unanswered, err
	case err == nil && (head != "" || refused || closed):
		return Rejected, w.err
	default:
		s.follow.outage = outage{w.err, now}
		return Unanswered, w.err
	}
}

// askHeadBriefly returns the server's head, or "" if the server does not tell it at once.
func (s *Session) askHeadBriefly() (string, error) {
	if s.abilities.Head == nil {
		return "", nil
	}
	s.stopCheck()
	ctx, cancel := context.WithTimeout(s.ctx, listCheckWait)
	defer cancel()
	head, err := s.abilities.Head(ctx, s.cursor)
	if ctx.Err() != nil {
		return "", nil
	}
	return head, err
}

// publishSynced sets Run.Synced, at a moment when no request is about to read it.
func (s *Session) publishSynced() {
	if s.run.Synced || !s.health.synced || s.health.check != nil {
		return
	}
	for _, w := range []*watch{s.follow.current, s.follow.previous, s.follow.probe} {
		if w != nil && !w.opened.Load() && !w.ended() {
			return
		}
	}
	s.run.Synced = true
}
