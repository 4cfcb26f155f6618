package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kubestream/kubestream/internal/scope"
)

const (
	// refusalWait is how long a resumed watch has to refuse its cursor. Kubernetes
	// answers 200 first, and only then says that the cursor has expired.
	refusalWait = 500 * time.Millisecond

	// briefWatch is the life below which a watch that brought nothing was no use.
	briefWatch = 5 * time.Second

	// headCheckEvery is the number of silent watches after which the head is checked:
	// a watch from a cursor that the server has not reached is silent too.
	headCheckEvery = 10
)

var (
	errEmptyWatch = &Error{Class: Busy, Err: errors.New("the server keeps closing the watch at once")}

	// errListWanted stands for a request to list that gives no reason, since nothing is wrong.
	errListWanted = errors.New("a later stage asked for a list")
)

// Resume opens a watch from the cursor, and sends Watching once the server has
// accepted it. If the server cannot go on from there, the error is of class Expired.
func (s *Session[T]) Resume() error {
	s.closeWatch()
	return s.finish(s.failed("watch", s.resume()))
}

func (s *Session[T]) resume() error {
	if err := s.checkHead(); err != nil {
		return err
	}
	if err := s.openWatch(s.backend.Watch, s.cursor); err != nil {
		return err
	}
	switch err := s.watch.peek(refusalWait); {
	case errors.Is(err, io.EOF):
		return errEmptyWatch
	case err != nil && !errors.Is(err, ErrDone):
		return costly(err)
	}
	return s.send(s.watch.dog, Item[T]{Op: Watching, Cursor: s.cursor})
}

// checkHead looks for a store that was restored to before the cursor. A watch would
// not tell: it would wait, and then skip the gap without a word.
func (s *Session[T]) checkHead() error {
	if s.orderer == nil {
		return nil
	}
	s.silentWatches = 0
	dog := newWatchdog(s.ctx, s.opts.StallTimeout)
	defer dog.stop()
	head, err := s.orderer.Head(dog.ctx)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return nil
	case ClassOf(err) == Refused:
		return nil // watching may be allowed all the same; if not, it will say so
	case err != nil:
		return dog.explain(err)
	case s.behind(head):
		s.rewound = true
		return &Error{Class: Expired, Err: fmt.Errorf("the server went back in time, from %s to %s", s.cursor, head)}
	}
	return nil
}

// Watch follows the open watch, and renews it each time that it runs out. It returns
// nil if the server ended a healthy watch out of turn, which calls for List or
// Resume, but is no news to the reader.
func (s *Session[T]) Watch() error {
	if s.watch == nil {
		return &Error{Class: Fatal, Err: errors.New("source: Watch needs List or Resume first")}
	}
	return s.finish(s.failed("watch", s.watchAndRenew()))
}

func (s *Session[T]) watchAndRenew() error {
	for {
		w := s.watch
		err := s.follow(w)
		s.closeWatch()
		if errors.Is(err, errListWanted) {
			s.resumable = false
			return nil
		}
		if !errors.Is(err, io.EOF) {
			return err
		}

		s.emptyWatches++
		if w.fruitful || time.Since(w.opened) >= min(briefWatch, w.timeout/2) {
			s.emptyWatches = 0
		}
		if s.emptyWatches > 1 {
			return errEmptyWatch
		}
		// After any other end than the agreed one, this may not be the same server.
		if !s.resumable || !w.ranItsTime() || time.Since(w.opened) > s.opts.StallTimeout {
			return nil
		}

		if s.silentWatches++; w.fruitful {
			s.silentWatches = 0
		}
		if s.silentWatches >= headCheckEvery {
			if err := s.checkHead(); err != nil {
				return err
			}
		}
		if err := s.openWatch(s.backend.Watch, s.cursor); err != nil {
			return err
		}
	}
}

func (s *Session[T]) follow(w *watch[T]) error {
	for {
		item, err := w.next()
		if err != nil {
			return err
		}
		switch {
		case item.Op == Progress && (item.Cursor == "" || item.Cursor == s.cursor || s.behind(item.Cursor)):
			w.dog.feed()
			continue
		case item.Cursor != "":
			s.cursor = item.Cursor
		case item.Op == Put || item.Op == Delete:
			s.resumable = false
		}
		w.fruitful = true
		if err := s.send(w.dog, item); err != nil {
			return err
		}
	}
}

func (s *Session[T]) openWatch(open func(context.Context, WatchRequest) (Watcher[T], error), cursor string) error {
	// From 3/4 to 7/8 of the stall timeout: spread among clients, and with time to spare for the end to arrive.
	stall := s.opts.StallTimeout
	timeout := (stall*3/4 + rand.N(stall/8)).Truncate(time.Second)
	dog := newWatchdog(s.ctx, stall)
	watcher, err := open(dog.ctx, WatchRequest{Cursor: cursor, Timeout: timeout})
	if err == nil && watcher == nil {
		err = &Error{Class: Fatal, Err: errors.New("the backend returned neither a watcher nor an error")}
	}
	if err != nil {
		err = dog.explain(err)
		dog.stop()
		return err
	}
	dog.feed()
	s.watch = &watch[T]{watcher: watcher, dog: dog, opened: time.Now(), timeout: timeout}
	if reasons := scope.Relists(s.ctx); reasons != nil {
		s.watch.helpers.Go(func() {
			select {
			case reason := <-reasons:
				dog.cancel(&Error{Class: Expired, Err: cmp.Or(reason, errListWanted)})
			case <-dog.ctx.Done():
			}
		})
	}
	return nil
}

func (s *Session[T]) closeWatch() {
	if s.watch == nil {
		return
	}
	s.watch.dog.stop()
	s.watch.helpers.Wait()
	s.watch.watcher.Close()
	s.watch = nil
}

// watch is an open Watcher under a watchdog.
type watch[T any] struct {
	watcher  Watcher[T]
	dog      *watchdog
	helpers  sync.WaitGroup
	opened   time.Time
	timeout  time.Duration
	fruitful bool // it has moved the cursor or the view

	peeked     chan struct{} // closed once the two below are set; nil when they have been taken
	peekedItem Item[T]
	peekedErr  error
}

// peek reads ahead, and returns the error if the watch fails within the wait.
func (w *watch[T]) peek(wait time.Duration) error {
	peeked := make(chan struct{})
	w.peeked = peeked
	w.helpers.Go(func() {
		defer close(peeked)
		w.peekedItem, w.peekedErr = w.watcher.Next()
	})
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-peeked:
		return w.dog.explain(w.peekedErr)
	case <-timer.C:
		return nil
	}
}

func (w *watch[T]) next() (Item[T], error) {
	if w.peeked != nil {
		<-w.peeked
		w.peeked = nil
		return w.peekedItem, w.dog.explain(w.peekedErr)
	}
	item, err := w.watcher.Next()
	return item, w.dog.explain(err)
}

// ranItsTime allows for the server's clock having started before ours.
func (w *watch[T]) ranItsTime() bool { return time.Since(w.opened) >= w.timeout*9/10 }
