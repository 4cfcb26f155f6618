package source

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/kubestream/kubestream/internal/call"
)

const (
	// openWait is how long the stream waits for the headers of a watch before it counts as open.
	openWait = 1800 * time.Millisecond

	// refusalWait is how long a resumed watch has to refuse its cursor. Kubernetes
	// answers 200 first, and only then says that the cursor has expired.
	refusalWait = 500 * time.Millisecond

	// briefWatch is the life below which a watch that brought nothing was of no use.
	briefWatch = time.Second

	// lateRefusal is how long after its start a failure may still be a refusal of the cursor.
	lateRefusal = 5 * time.Second
)

var (
	errEmptyWatch = &Error{Class: Busy, Err: errors.New("the server keeps closing the watch at once")}

	// errHandOver ends the watch of a streaming list at its first bookmark. It was given time
	// for the slowest list, which is longer than a watch should go without being authorized again.
	errHandOver = errors.New("an ordinary watch takes over")
)

// watchAfterList opens the watch from the cursor of a list that has just ended.
func (s *Session[T]) watchAfterList() error {
	w := s.openWatch(s.backend.Watch, s.cursor, s.lifetimes.next())
	if !s.resumable {
		return w.awaitOpen(nil) // without a cursor, a change before the watch is open would be lost
	}
	return s.awaitHeaders(w)
}

// awaitHeaders waits for a short while for a watch to open. If it does not, a proxy is
// probably buffering it, and it is replaced by a brief one.
func (s *Session[T]) awaitHeaders(w *watch[T]) error {
	if err := w.awaitOpen(time.After(openWait)); err != nil || w.isOpen {
		return err
	}
	if w.answer().Connection != nil && !s.lifetimes.buffered() {
		s.opts.Logger.Warn("the watch's headers are late: if a proxy buffers responses, changes are delayed by several seconds")
		s.closeWatch()
		s.lifetimes.heldAt = time.Now()
		s.openWatch(s.backend.Watch, s.cursor, s.lifetimes.next())
	}
	return nil
}

// Resume opens a watch from the cursor, and sends Watching once the server has
// accepted it. If the server says that it cannot go on from there, the error is of
// class Expired. If it serves other requests but keeps failing this one, in whatever
// way, the session gives up the cursor, and Resumable becomes false.
func (s *Session[T]) Resume() error {
	s.begin()
	return s.finish(s.failed("watch", s.resume()))
}

func (s *Session[T]) resume() error {
	var (
		serving bool // the server has answered a consistent read
		err     error
	)
	// A server that sheds watches is not asked for its version until it accepts one.
	headFirst := !s.throttled
	if headFirst {
		if serving, err = s.checkHead(); err != nil {
			return err
		}
	}
	w := s.openWatch(s.backend.Watch, s.cursor, s.lifetimes.next())
	err = s.awaitAcceptance(w, serving)
	if s.throttled = overloaded(err); err != nil {
		if serving && s.throttled {
			return call.SecondRequest.On(err)
		}
		if serving || s.orderer == nil && ClassOf(err) == Busy {
			s.resumeFailed(err)
			return costly(err)
		}
		return err
	}
	if !headFirst {
		if _, err := s.checkHead(); err != nil {
			return err
		}
		s.last = w.dog.call
	}
	return s.sendWatching(s.cursor)
}

// awaitAcceptance gives the server some time to refuse the watch. If the server is known to
// be serving, it does not wait long for the headers.
func (s *Session[T]) awaitAcceptance(w *watch[T], serving bool) (err error) {
	if serving {
		err = s.awaitHeaders(w)
	} else {
		err = w.awaitOpen(nil)
	}
	if err != nil || !w.isOpen {
		return err
	}
	switch err := w.peek(refusalWait); {
	case errors.Is(err, io.EOF):
		return errEmptyWatch
	case errors.Is(err, ErrDone):
		return nil
	case err != nil:
		return costly(err)
	}
	return nil
}

// resumeFailed counts a watch that a working server would not serve.
func (s *Session[T]) resumeFailed(err error) {
	if overloaded(err) {
		return
	}
	if s.failures.resumes++; s.failures.resumes >= resumeAttempts {
		s.resumable = false
	}
}

// Watch follows the open watch, and renews it each time that it runs out. Meanwhile it checks
// that the server can still serve a consistent read, and has not gone back in time.
//
// Watch returns nil if it stopped for a routine reason: the server closed the watch early
// without an error, or the cursor of a healthy watch had expired by its renewal. The caller
// should then call List or Resume, and need not report Stale.
func (s *Session[T]) Watch() error {
	if s.watch == nil {
		return &Error{Class: Fatal, Err: errors.New("source: Watch needs List or Resume first")}
	}
	stop := s.supervise()
	err := s.watchAndRenew()
	switch verdict := stop(); {
	case errors.Is(verdict, errListWanted):
		err, s.resumable = nil, false
	case errors.Is(verdict, errResumeWanted):
		err = nil
	case verdict != nil:
		if err = verdict; silent(err) {
			s.failures.silentHeads = 1
		}
	}
	if err == nil {
		s.hangUp()
	}
	return s.finish(s.failed("watch", err))
}

func (s *Session[T]) watchAndRenew() error {
	for renewed := false; ; renewed = true {
		w := s.watch
		s.progress.watching(w.dog.call)
		err := s.follow(w)
		silence, age := w.dog.silence(), w.dog.age()
		s.closeWatch()
		s.lifetimes.ended(w.answer(), w.dog.start.Add(w.lifetime()), w.held, w.fruitful)
		s.throttled = overloaded(err)
		if w.fruitful || age >= lateRefusal {
			s.failures = failures{streamedLists: s.failures.streamedLists}
		}

		next := s.lifetimes.next
		switch class := ClassOf(err); {
		case s.spell.Err() != nil:
			return context.Cause(s.spell)
		case errors.Is(err, errOverdue):
			next = func() watchPlan { return s.lifetimes.check(silence) }
		case errors.Is(err, errHandOver):
			// Nothing is wrong, so the watch is renewed below.
		case errors.Is(err, io.EOF) && w.ranItsTime():
			if age > w.lifetime()+s.opts.StallTimeout/4 {
				return nil // the reader held the stream up for so long that this may be another server
			}
		case class == Expired && renewed && !w.fruitful && age < 2*briefWatch:
			s.resumable = false // a quiet watch without bookmarks has outlived the server's history
			return nil
		case class <= Busy && !silent(err) && !errors.Is(err, ErrDone) && s.lifetimes.cut(silence):
			// A proxy cut a watch that was idle for its usual timeout. That is routine.
		case class == Lost && !silent(err) && !errors.Is(err, ErrDone) && w.held && w.isOpen && age >= usualIdleTimeout:
			// This may be the same timeout, since a proxy that buffers hides when the server last sent something.
		default:
			return s.endedEarly(w, err, age)
		}
		if !s.resumable {
			return nil
		}
		plan := next()
		if err := s.proveBetweenWatches(plan); err != nil {
			return err
		}
		s.openWatch(s.backend.Watch, s.cursor, plan)
	}
}

// endedEarly judges a watch that ended before its time. It returns nil if that is no failure.
func (s *Session[T]) endedEarly(w *watch[T], err error, age time.Duration) error {
	if errors.Is(err, ErrDone) {
		return err
	}
	defer func() { s.failures.watches++ }()
	served := w.fruitful || age >= min(briefWatch, w.plan.timeout/2)
	if errors.Is(err, io.EOF) {
		if s.failures.emptyWatches++; served {
			s.failures.emptyWatches = 0
		}
		if s.failures.emptyWatches < 2 {
			return nil
		}
		err = errEmptyWatch
	}
	if w.isOpen && !w.fruitful && age < lateRefusal && ClassOf(err) == Busy {
		s.resumeFailed(err)
	}
	switch {
	case served:
		return call.Served.On(err)
	case s.failures.watches > 0:
		return costly(err) // a server that lists, and then breaks every watch off, is not lost
	default:
		return err
	}
}

func (s *Session[T]) follow(w *watch[T]) error {
	for {
		item, err := w.next()
		if err != nil {
			return err
		}
		w.dog.feed()
		if err := s.pass(w, item); err != nil {
			return err
		}
		if item.Op == Progress && !w.answer().Heartbeat.IsZero() {
			if w.listed {
				return errHandOver
			}
			w.dog.setPatience(0) // once bookmarks come they keep coming, so silence is now a stall
		}
	}
}

// pass sends an item of the watch on. The cursor never moves back, whatever the server sends.
func (s *Session[T]) pass(w *watch[T], item Item[T]) error {
	behind := s.before(item.Cursor, s.cursor)
	switch {
	case item.Op == Progress && (item.Cursor == "" || item.Cursor == s.cursor || behind):
		return nil
	case behind:
		item.Cursor = s.cursor
	case item.Cursor == "" && item.Op <= Delete:
		s.resumable = false
	}
	s.cursor, w.fruitful = cmp.Or(item.Cursor, s.cursor), true
	s.progress.moved(s.cursor, item.Op <= Delete && !behind)
	return s.send(w.dog, item)
}
