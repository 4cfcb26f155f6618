package source

import (
	"errors"
	"io"
	"time"
)

const (
	// briefWatch is the life below which a watch that brought nothing was of no use.
	briefWatch = time.Second

	// lateRefusal is how long after the start of a watch an error from the server may still be a refusal of the cursor.
	lateRefusal = 5 * time.Second
)

var errEmptyWatch = &Error{Class: Busy, Err: errors.New("the server keeps closing the watch at once")}

// A watch is one watch of the backend.
type watch[T any] struct {
	Watcher[T] // nil unless it is open

	askedAt time.Time
	timeout time.Duration
	opened  bool
	renewal bool // it follows a watch that ended in good order
	moved   bool // it has moved the cursor or the view
}

func (w *watch[T]) close() {
	if w.Watcher != nil {
		w.Close()
		w.Watcher = nil
	}
}

func (w *watch[T]) age() time.Duration { return time.Since(w.askedAt) }

// ranItsTime allows for a server whose timer is a little early.
func (w *watch[T]) ranItsTime() bool { return w.age() >= w.timeout*9/10 }

// open opens a watch from the cursor.
func (a *attempt[T]) open(timeout time.Duration) error {
	a.watch.close()
	a.watch = watch[T]{askedAt: time.Now(), timeout: timeout, renewal: !a.watch.askedAt.IsZero()}
	watcher, err := a.backend.Watch(a.ctx, WatchRequest{Run: a.run, Cursor: a.cursor, Timeout: timeout})
	switch {
	case err != nil:
		return a.explain(err)
	case watcher == nil:
		return &Error{Class: Fatal, Err: errors.New("the backend returned neither a watcher nor an error")}
	}
	a.watch.Watcher, a.watch.opened = watcher, true
	a.run.silence.Forgive(a.watch.age())
	return nil
}

// watchResult judges the watches of an attempt whose last one ended with err.
func (a *attempt[T]) watchResult(err error) WatchResult {
	w := &a.watch
	switch {
	case w.askedAt.IsZero():
		return 0
	case w.moved || a.served:
		return Served
	case ClassOf(err) == Busy && w.age() < lateRefusal:
		return Rejected
	case w.opened && w.age() >= min(briefWatch, w.timeout*9/10):
		return Served
	case err == nil || time.Since(a.answeredAt) < lateRefusal:
		return Rejected
	default:
		return Unanswered
	}
}

// Follow passes on what the watch brings, and renews it each time that it runs out. While nothing
// changes, it asks the backend to prove that the server still has its store.
func (s *Session[T]) Follow() Outcome {
	if s.attempt == nil {
		return Outcome{End: Failed, Err: &Error{Class: Fatal, Err: errors.New("source: Follow needs a List or a Resume that is live")}}
	}
	return s.finish(s.attempt.follow())
}

func (a *attempt[T]) follow() (End, error) {
	for {
		var err error
		if a.watch.Watcher == nil {
			err = a.open(watchTimeout(a.run.StallTimeout))
		}
		if err == nil {
			err = a.drain()
		}
		w := &a.watch
		w.close()

		// A watch that ends much too late was held up by the reader, and the server may be another one by now.
		onTime := errors.Is(err, io.EOF) && w.ranItsTime() && w.age() <= w.timeout+a.run.StallTimeout/4
		switch {
		case onTime && a.adrift, errors.Is(err, ErrRenew) && a.adrift:
			return NeedsList, nil
		case onTime:
			a.run.Alive()
		case errors.Is(err, ErrRenew):
		case errors.Is(err, io.EOF):
			return Closed, nil
		case ClassOf(err) == Expired && w.renewal && !w.moved && w.age() < 2*briefWatch && !errors.Is(err, ErrRewound):
			return NeedsList, nil // a quiet watch without progress has outlived the server's history
		default:
			return Failed, err
		}
		a.served = a.served || w.moved || w.age() >= lateRefusal
		if err := a.proveIfDue(); err != nil {
			return Failed, err
		}
	}
}

// drain passes on the items of the open watch, and returns why it ended.
func (a *attempt[T]) drain() error {
	for {
		item, err := a.watch.Next()
		if err != nil {
			return a.explain(err)
		}
		if err = a.pass(&item); err == nil && item.Op == Progress {
			err = a.proveIfDue()
		}
		if err != nil {
			return err
		}
	}
}
