package listwatch

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
)

const (
	// usualIdleTimeout is after how much silence nginx and most load balancers cut a response.
	usualIdleTimeout = time.Minute

	// leastIdleTimeout is the least silence at which repeated cuts are blamed on a proxy.
	leastIdleTimeout = 5 * time.Second

	// idleTimeoutMemory is how long quiet watches stay shorter than a proxy's timeout.
	idleTimeoutMemory = time.Hour
)

// errMissed ends a probe that has brought a change which the main watch lacks.
var errMissed = fmt.Errorf("%w on the watch, although a second watch has brought a change", source.ErrStalled)

// A watch is one watch of the backend. Its goroutine passes its items on.
//
// A probe is a watch of a second or so beside the main one. If it ends on time and
// brings nothing, the server is there and has nothing left to send.
type watch struct {
	call
	opened   atomic.Bool
	openedIn time.Duration // is set before opened

	isProbe     bool
	optional    bool // an older watch is still open, and takes over again if this one fails
	renewal     bool // it follows a watch that ended in good order
	followsList bool
	start       string // its first cursor

	// The session's lock guards the rest.
	length      time.Duration // how long the server should keep it open
	position    string        // the cursor up to which it has brought everything
	moved       bool          // it has moved the cursor or the view
	wasBuffered bool          // a proxy has seemed to buffer it
	heardAt     time.Time     // of its last item; zero if it has had none
	quietSince  time.Time     // when it began, or last brought something new
}

// repeats reports whether w asks for the cursor that an earlier watch has just asked for. The server then answers both alike.
// A watch that follows a list does not count, since it may be the rest of the list's response.
func (w *watch) repeats(earlier *watch) bool {
	return w.start == earlier.start && !earlier.followsList && w.askedAt.Sub(earlier.askedAt) < lateRefusal
}

// startWatch opens a watch from the cursor.
func (s *Session) startWatch(w *watch, req source.WatchRequest) {
	w.call = s.newCall()
	w.start, w.position, w.followsList = s.cursor, s.cursor, s.list.fresh
	w.length, w.quietSince = req.Timeout, w.askedAt
	req.Run, req.Cursor = &s.run, s.cursor
	s.start(&w.call, func() error { return s.typed.readWatch(w, req) })
}

// readWatch runs on the watch's goroutine. It returns why the watch has ended.
func (s typedSession[T]) readWatch(w *watch, req source.WatchRequest) error {
	watcher, err := s.backend.Watch(w.ctx, req)
	switch {
	case err != nil:
		return err
	case watcher == nil:
		return fatal(errors.New("the backend returned neither a watcher nor an error"))
	}
	defer watcher.Close()
	if err := s.noteOpened(w, req); err != nil {
		return err
	}
	return s.passAll(w, watcher)
}

// noteOpened returns once the watch may be read. After a list, that is when the list has taken effect.
func (s *Session) noteOpened(w *watch, req source.WatchRequest) error {
	w.openedIn = time.Since(w.askedAt)
	w.opened.Store(true)
	s.wake()
	if err := s.lockForWatch(w.ctx); err != nil {
		return err
	}
	defer s.unlock()
	s.abilities = s.run.Abilities()
	if req.Lifetime > 0 && overlaps(s.abilities, req.Cursor) {
		w.length = req.Lifetime
	}
	if !w.isProbe {
		s.forgiveSilence(w.openedIn)
	}
	return nil
}

func (s typedSession[T]) passAll(w *watch, watcher source.Watcher[T]) error {
	for {
		item, err := watcher.Next()
		if err != nil {
			return err
		}
		if err := validate(&item); err != nil {
			return err
		}
		if w.isProbe && item.Op != source.Progress {
			if err := s.awaitMainWatch(w, item.Cursor); err != nil {
				return err
			}
		}
		if err := s.lockForWatch(w.ctx); err != nil {
			return err
		}
		if w.isProbe {
			err = s.pass(w, &item, time.Now())
		} else {
			err = s.pass(w, &item, s.traffic.arrived())
		}
		s.unlock()
		if err != nil {
			return err
		}
	}
}

// awaitMainWatch handles a change that a probe has brought. It returns nil if the probe should pass it on.
// On a healthy stream the main watch should bring it at about the same time. If not, that watch is broken.
func (s *Session) awaitMainWatch(probe *watch, cursor string) error {
	if err := s.lock(probe.ctx); err != nil {
		return err
	}
	mayPass := s.health.awaited || s.buffered()
	s.unlock()
	if mayPass {
		return nil
	}

	if err := pipe.Sleep(probe.ctx, idle); err != nil {
		return err
	}
	if err := s.lock(probe.ctx); err != nil {
		return err
	}
	defer s.unlock()
	if reached(s.abilities, s.cursor, cursor) || s.traffic.lastArrival().After(probe.askedAt) {
		return source.ErrRenew
	}
	return errMissed
}

func (s *Session) buffered() bool { return s.abilities.Buffered != nil && s.abilities.Buffered() }

// An ending is why a watch has ended.
type ending uint8

const (
	ranOut        ending = iota + 1 // it lasted as long as was asked, so the server is alive
	renewed                         // the backend wants a new one
	cutByProxy                      // for being idle, which says nothing about the server
	closedOffTime                   // the server ended it in good order, but not on time
	failed
)

// endingOf is the one place that decides why a watch has ended. It also learns the idle timeout of a proxy.
func (s *Session) endingOf(w *watch, now time.Time) ending {
	switch age := now.Sub(w.askedAt); {
	case errors.Is(w.err, source.ErrRenew):
		return renewed
	case !errors.Is(w.err, io.EOF) || !w.opened.Load():
		if s.cutWhileIdle(w, now) {
			return cutByProxy
		}
		return failed
	case age < w.length*9/10:
		return closedOffTime
	case age > w.length+s.timing.stall/4:
		return closedOffTime // the reader or the link held it up, and the server may be another one by now
	case w.isProbe && w.openedIn < idle && age > w.openedIn+w.length+idle:
		return closedOffTime // it did not wait in a queue, so the server may have run out of time before it could send
	default:
		return ranOut
	}
}

// cutWhileIdle reports whether a proxy has broken the watch off for its silence.
func (s *Session) cutWhileIdle(w *watch, now time.Time) bool {
	// A proxy's timeout breaks the response off, or gives an error in place of its headers.
	class := source.ClassOf(w.err)
	looksCut := class == source.Lost || class == source.Busy && w.heardAt.IsZero() && !Overloaded(w.err)
	if !looksCut || w.isProbe || !s.abilities.Overlap || errors.Is(w.err, source.ErrStalled) {
		return false
	}
	if w.wasBuffered {
		// The proxy's buffer hides when the server last sent something.
		return now.Sub(w.askedAt) >= usualIdleTimeout-time.Second/2
	}
	// The last bytes may have come from an older watch, and the last item before a bookmark that the backend left out.
	silence := now.Sub(later(w.askedAt, w.heardAt))
	if !isUsualIdleTimeout(silence) {
		silence = now.Sub(later(w.askedAt, s.traffic.lastArrival()))
	}
	return s.follow.proxy.noteCut(silence, now)
}

// An idleProxy is what is known of a proxy that cuts silent responses.
type idleProxy struct {
	lastCut   time.Duration // the silence before the last cut
	timeout   time.Duration
	learnedAt time.Time
}

// noteCut learns the timeout from two cuts after the same silence. It reports whether that is the usual timeout.
func (p *idleProxy) noteCut(silence time.Duration, now time.Time) bool {
	if silence >= leastIdleTimeout && (silence-p.lastCut).Abs() <= silence/10 {
		p.timeout, p.learnedAt = silence, now
	}
	p.lastCut = silence
	return isUsualIdleTimeout(silence)
}

func isUsualIdleTimeout(silence time.Duration) bool {
	return silence >= usualIdleTimeout-time.Second/2 && silence <= usualIdleTimeout+2*time.Second
}

// longestWatch returns the length of a watch that ends before the proxy cuts it, or zero if a watch may be long.
// A cut at the usual timeout is harmless, so then a watch that is likely to have changes is not shortened.
func (p *idleProxy) longestWatch(lastChange, now time.Time) time.Duration {
	forgotten := now.Sub(p.learnedAt) >= idleTimeoutMemory
	if p.timeout == 0 || forgotten || isUsualIdleTimeout(p.timeout) && now.Sub(lastChange) < p.timeout {
		return 0
	}
	return (p.timeout*8/10 + rand.N(p.timeout/10)).Truncate(time.Second)
}
