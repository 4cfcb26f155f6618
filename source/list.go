package source

import (
	"errors"
	"fmt"
	"io"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

// streamAttempts is how many streaming lists may fail in a row before a paged one gets its turn.
const streamAttempts = 2

// List sends the present state as a list, opens a watch from its cursor, and sends Watching.
//
// It always asks for a consistent list. So a lagging replica cannot move the view
// back, and a cursor older than the last one proves that the store itself went back.
func (s *Session[T]) List() error {
	s.closeWatch()
	s.resumable = false
	select {
	case <-scope.Relists(s.ctx): // this list serves the request
	default:
	}
	err := s.list()
	if err == nil {
		err = s.send(s.watch.dog, Item[T]{Op: Watching})
	}
	return s.finish(err)
}

func (s *Session[T]) list() error {
	if s.streamer != nil && s.streamFailures < streamAttempts {
		err := s.streamList()
		if !errors.Is(err, errors.ErrUnsupported) {
			return s.failed("watch", err)
		}
		s.opts.Logger.Info("falling back to paged lists", zap.Error(s.failed("watch", err)))
		s.closeWatch()
		s.streamer = nil
	}
	s.streamFailures = 0
	if err := s.pagedList(); err != nil {
		return s.failed("list", err)
	}
	return s.failed("watch", s.openWatch(s.backend.Watch, s.cursor))
}

func (s *Session[T]) streamList() error {
	err := s.openWatch(s.streamer.StreamList, "")
	if err == nil {
		err = s.readStreamedList()
	} else if ClassOf(err) == Lost && !errors.Is(err, errStalled) {
		return err // no list of any kind would have got through
	}
	classed, _ := errors.AsType[*Error](err)
	switch {
	case err == nil:
		s.streamFailures = 0
	case errors.Is(err, errStalled):
		// Perhaps a proxy that holds the response back. Paged lists are right in any case.
		s.streamer = nil
	case classed == nil || classed.RetryAfter == 0 && classed.Class != Refused:
		s.streamFailures++
	}
	return err
}

func (s *Session[T]) readStreamedList() error {
	w := s.watch
	if err := s.beginList(w.dog); err != nil {
		return err
	}
	for {
		item, err := w.next()
		switch {
		case errors.Is(err, io.EOF) && w.ranItsTime():
			return fmt.Errorf("the streaming list did not finish in %v: %w", w.timeout, errors.ErrUnsupported)
		case errors.Is(err, io.EOF):
			return costly(errors.New("the server ended the streaming list early"))
		case err != nil:
			return costly(err)
		case item.Op == ListEnd:
			w.fruitful = true
			return s.endList(w.dog, item.Cursor)
		}
		if err := s.sendListed(w.dog, item); err != nil {
			return err
		}
	}
}

func (s *Session[T]) pagedList() error {
	dog := newWatchdog(s.ctx, s.opts.StallTimeout)
	defer dog.stop()
	if err := s.beginList(dog); err != nil {
		return err
	}
	var (
		req      = ListRequest{Limit: s.opts.PageSize}
		cursor   string
		answered bool
	)
	for {
		page, err := s.backend.List(dog.ctx, req, func(item Item[T]) error {
			answered = true
			return s.sendListed(dog, item)
		})
		err = dog.explain(err)
		switch {
		case ClassOf(err) == Expired && req.Continue != "" && req.Limit > 0:
			// The token that comes with this error would continue from another moment.
			s.opts.Logger.Info("falling back to unpaged lists", zap.Error(s.failed("list", err)))
			s.opts.PageSize = 0
			return s.pagedList()
		case err != nil && answered:
			return costly(err)
		case err != nil:
			return err
		case page.Continue != "" && page.Continue == req.Continue:
			return costly(errors.New("the server gave the same continue token twice"))
		}
		if req.Continue == "" {
			cursor = page.Cursor
		}
		if req.Continue = page.Continue; req.Continue == "" {
			return s.endList(dog, cursor)
		}
		dog.feed()
	}
}

func (s *Session[T]) sendListed(dog *watchdog, item Item[T]) error {
	dog.feed()
	if err := item.validate(); err != nil {
		return err
	}
	if item.Op == Put {
		s.listed = append(s.listed, item)
	}
	if len(s.listed) < pipe.Buffer {
		return nil
	}
	return s.flushListed(dog)
}

// flushListed sends a list's items in bursts. Nobody waits for them before the list's
// end, and waking dedup for each would cost as much as decoding it.
func (s *Session[T]) flushListed(dog *watchdog) error {
	for i := range s.listed {
		if err := s.send(dog, s.listed[i]); err != nil {
			return err
		}
	}
	s.listed = s.listed[:0]
	return nil
}

func (s *Session[T]) beginList(dog *watchdog) error {
	s.listed = nil
	return s.send(dog, Item[T]{Op: ListBegin})
}

func (s *Session[T]) endList(dog *watchdog, cursor string) error {
	if err := s.flushListed(dog); err != nil {
		return err
	}
	s.listed = nil
	cause := stream.Listed
	if s.rewound || s.behind(cursor) {
		cause = stream.Reset
	}
	s.cursor, s.resumable, s.rewound = cursor, cursor != "", false
	return s.send(dog, Item[T]{Op: ListEnd, Cause: cause, Cursor: cursor})
}

// costly slows the retries of a request that broke off, since the server worked for it.
func costly(err error) error {
	if ClassOf(err) != Lost || errors.Is(err, ErrDone) {
		return err
	}
	return &Error{Class: Busy, Err: err}
}
