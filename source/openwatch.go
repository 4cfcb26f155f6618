package source

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kubestream/kubestream/internal/call"
)

// A watch is one watch request under a watchdog. It opens in the background, because a proxy
// may hold the response's headers back until the first event.
type watch[T any] struct {
	dog      *watchdog
	plan     watchPlan
	helpers  sync.WaitGroup
	fruitful bool // it has moved the cursor or the view
	listed   bool // it began with a streaming list

	opened  chan struct{} // closed once the next three are set
	watcher Watcher[T]
	openErr error
	held    bool // the HTTP response's headers came late
	isOpen  bool // opened has been seen closed, with no error

	peeked     chan struct{} // closed once the next two are set; nil when they have been taken
	peekedItem Item[T]
	peekedErr  error
}

type opener[T any] func(context.Context, WatchRequest) (Watcher[T], error)

func (s *Session[T]) openWatch(open opener[T], cursor string, plan watchPlan) *watch[T] {
	w := &watch[T]{dog: s.request(plan.deadlines), plan: plan, opened: make(chan struct{})}
	w.dog.call.Lifetime = plan.extended
	w.helpers.Go(func() {
		defer close(w.opened)
		w.watcher, w.openErr = open(w.dog.ctx, WatchRequest{Cursor: cursor, Timeout: plan.timeout})
		w.held = w.answer().Connection != nil && w.dog.age() >= min(openWait, plan.timeout/2)
		switch {
		case w.openErr != nil:
			w.watcher, w.openErr = nil, w.dog.explain(w.openErr)
		case w.watcher == nil:
			w.openErr = &Error{Class: Fatal, Err: errors.New("the backend returned neither a watcher nor an error")}
		case plan.silence == 0: // a check must do more than open, to show that the server is alive
			w.dog.feed()
		}
	})
	s.watch = w
	return w
}

func (s *Session[T]) closeWatch() {
	w := s.watch
	if w == nil {
		return
	}
	s.watch = nil
	w.dog.stop()
	w.helpers.Wait()
	if w.watcher != nil {
		w.watcher.Close()
	}
}

// awaitOpen waits until the watch has opened or failed, or until timeout, which may be nil, fires.
func (w *watch[T]) awaitOpen(timeout <-chan time.Time) error {
	select {
	case <-w.opened:
		w.isOpen = w.openErr == nil
		return w.openErr
	case <-timeout:
		return nil
	}
}

// peek reads ahead on an open watch, and returns the error if the watch fails within the wait.
func (w *watch[T]) peek(wait time.Duration) error {
	peeked := make(chan struct{})
	w.peeked = peeked
	w.helpers.Go(func() {
		defer close(peeked)
		w.peekedItem, w.peekedErr = w.watcher.Next()
	})
	select {
	case <-peeked:
		return w.dog.explain(w.peekedErr)
	case <-time.After(wait):
		return nil
	}
}

func (w *watch[T]) next() (Item[T], error) {
	if !w.isOpen {
		if err := w.awaitOpen(nil); err != nil {
			return Item[T]{}, err
		}
	}
	if w.peeked != nil {
		<-w.peeked
		w.peeked = nil
		return w.peekedItem, w.dog.explain(w.peekedErr)
	}
	item, err := w.watcher.Next()
	return item, w.dog.explain(err)
}

func (w *watch[T]) answer() call.Answer { return w.dog.call.Answer() }

// lifetime is how long the server was asked to keep the watch open.
func (w *watch[T]) lifetime() time.Duration {
	if w.answer().Extended {
		return w.plan.extended
	}
	return w.plan.timeout
}

// ranItsTime allows for a server whose timer is a little early.
func (w *watch[T]) ranItsTime() bool { return w.dog.age() >= w.lifetime()*9/10 }
