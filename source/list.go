package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/paging"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
	"github.com/kubestream/kubestream/stream"
)

const (
	// streamPatience is how long a streaming list may bring no object before a paged list is
	// tried. Old servers never close such a list, and a proxy that buffers holds its end back.
	streamPatience = 5 * time.Second

	// streamLifetime is how long the server may take over a streaming list. It ends the
	// response at its timeout, even if the list is still making progress.
	streamLifetime = 30 * time.Minute

	// mostListBookmarks is how many bookmarks in a row a streaming list may have.
	mostListBookmarks = 1000
)

var errOnlyBookmarks = errors.New("the streaming list sends bookmarks, but no objects and no end")

// List sends the present state as a list, opens a watch from its cursor, and sends Watching.
// If the list has a cursor, it waits for the watch to open for less than two seconds.
//
// It always asks for a consistent list. So a lagging replica cannot move the view
// back, and a cursor older than the last one proves that the store itself went back.
func (s *Session[T]) List() error {
	s.begin()
	s.resumable, s.failures.resumes = false, 0
	select {
	case <-scope.Of(s.ctx).Relists(): // this list serves the request
	default:
	}
	err := s.list()
	if err == nil && s.watch == nil {
		err = s.failed("watch", costly(s.watchAfterList()))
	}
	if err == nil {
		err = s.sendWatching("")
	}
	return s.finish(err)
}

// list makes a streaming list if it can, and otherwise a paged one. It leaves the watch
// open if that can go on after the list.
func (s *Session[T]) list() error {
	if s.streamer == nil || s.failures.streamedLists >= listAttempts {
		return s.failed("list", s.plainList(0))
	}
	streamed := s.openWatch(s.streamer.StreamList, "", s.lifetimes.streamingList())
	err := s.failed("watch", s.streamList(streamed))
	if err == nil {
		return nil
	}
	silence := streamed.dog.silence()
	s.closeWatch()
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		s.giveUpStreaming(err)
		return s.failed("list", s.plainList(0))

	case errors.Is(err, errOverdue):
		// The whole server may be silent. Only a list that works shows that streaming is at fault.
		if err := s.plainList(silence); err != nil {
			return s.failed("list", err)
		}
		s.giveUpStreaming(err)
		if avoid := streamed.dog.call.Answer().AvoidStreaming; avoid != nil {
			avoid()
		}
		return nil

	case ClassOf(err) == Refused && !s.synced && !errors.Is(err, call.NoCredentials):
		// This would end the stream, but a proxy may refuse streaming lists and nothing else.
		listErr := s.plainList(0)
		if ClassOf(listErr) == Refused {
			return err
		}
		return s.failed("list", listErr)

	case errors.Is(err, errStalled), errors.Is(err, errOnlyBookmarks):
		s.giveUpStreaming(err)
	case !unreachable(err) && !overloaded(err):
		// Without a connection, or under load, no other kind of list would do better.
		s.failures.streamedLists++
	}
	return err
}

func (s *Session[T]) giveUpStreaming(reason error) {
	s.opts.Logger.Info("falling back to paged lists", zap.Error(reason))
	s.streamer = nil
}

func (s *Session[T]) streamList(w *watch[T]) error {
	if err := w.awaitOpen(nil); err != nil {
		return err
	}
	if err := s.beginList(w.dog); err != nil {
		return err
	}
	bookmarks, firstBookmark := 0, time.Time{}
	for {
		item, err := w.next()
		switch {
		case errors.Is(err, io.EOF) && w.ranItsTime():
			return fmt.Errorf("the streaming list did not finish in %v: %w", w.lifetime(), errors.ErrUnsupported)
		case errors.Is(err, io.EOF):
			return costly(errors.New("the server ended the streaming list early"))
		case silent(err):
			return err
		case err != nil:
			return costly(err)
		case item.Op == ListEnd:
			return s.endStreamedList(w, item.Cursor)
		case item.Op != Progress:
			bookmarks = 0
		case bookmarks == 0:
			bookmarks, firstBookmark = 1, time.Now()
		case bookmarks >= mostListBookmarks || time.Since(firstBookmark) >= streamPatience:
			return costly(errOnlyBookmarks)
		default:
			bookmarks++
		}
		if err := s.sendListed(w.dog, item); err != nil {
			return err
		}
	}
}

func (s *Session[T]) endStreamedList(w *watch[T], cursor string) error {
	w.fruitful, w.listed, s.failures.streamedLists = true, true, 0
	w.dog.feed()
	w.dog.setPatience(s.lifetimes.patience(w.answer().Extended))
	err := s.endList(w.dog, cursor)
	if answer := w.answer(); answer.Extended && answer.Exclusive() {
		s.closeWatch() // see lifetimes for why this connection needs a short watch
	}
	return err
}

// plainList makes a paged list or, where pages do not work, asks for all in one response.
func (s *Session[T]) plainList(silence time.Duration) error {
	pages, err := s.listPages(silence)
	switch {
	case err == nil:
		// If streaming had failed, it gets one attempt at the next list.
		s.failures.pagedLists, s.failures.streamedLists = 0, min(s.failures.streamedLists, listAttempts-1)
		return nil
	case s.unpaged:
		s.unpaged = false
	case pages > 1 && ClassOf(err) == Expired:
		// The token that comes with this error would continue from another moment.
		s.giveUpPaging(err)
		return s.plainList(0)
	case pages > 1 && !overloaded(err):
		if s.failures.pagedLists++; s.failures.pagedLists >= listAttempts || errors.Is(err, paging.ErrEndless) {
			s.giveUpPaging(err)
		}
		return err
	}
	s.failures.streamedLists = 0
	return err
}

func (s *Session[T]) giveUpPaging(reason error) {
	s.opts.Logger.Info("falling back to unpaged lists", zap.Error(s.failed("list", reason)))
	s.unpaged, s.failures.pagedLists = true, 0
}

// listPages returns the number of pages that it asked for.
func (s *Session[T]) listPages(silence time.Duration) (pages int, err error) {
	dog := s.request(deadlines{silence: silence})
	defer dog.stop()
	if err := s.beginList(dog); err != nil {
		return 0, err
	}
	req, answered := ListRequest{Limit: s.opts.PageSize}, false
	if s.unpaged {
		req.Limit = 0
	}
	cursor, err := paging.All(func(token string) (string, string, error) {
		req.Continue = token
		pages++
		page, err := s.backend.List(dog.ctx, req, func(item Item[T]) error {
			answered = true
			return s.sendListed(dog, item)
		})
		dog.feed()
		return page.Cursor, page.Continue, cmp.Or(dog.explain(err), context.Cause(dog.ctx))
	})
	switch {
	case err == nil:
		return pages, s.endList(dog, cursor)
	case answered || pages > 1:
		return pages, costly(err)
	default:
		return pages, err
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
	if len(s.listed) < pipe.Burst {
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
	if s.rewound || s.before(cursor, s.cursor) {
		cause = stream.Reset
	}
	s.cursor, s.resumable, s.rewound = cursor, cursor != "", false
	return s.send(dog, Item[T]{Op: ListEnd, Cause: cause, Cursor: cursor})
}

func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// costly slows the retries of a request that broke off, since the server worked for it.
func costly(err error) error {
	if err == nil || ClassOf(err) != Lost || errors.Is(err, ErrDone) {
		return err
	}
	return &Error{Class: Busy, Err: err}
}
