package source

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	// replayWatch is how long each watch lasts while the feed catches up.
	replayWatch = time.Second

	// blindReplay is how long a feed that does not know the server's head waits for its replay to end.
	blindReplay = 5 * time.Second
)

// A Resuming says how to resume.
type Resuming struct {
	// Cursor is where the watch starts.
	Cursor string

	// Behind says that the reader is waiting for Synced, so the feed must show that it has caught up.
	// It is false after a watch that the server closed in good order.
	Behind bool

	// Rejected says that the server rejected the last watch, so this one must be seen to work even if there is nothing to replay.
	Rejected bool

	// WatchFirst makes sure that the server accepts watches before it is asked for anything else.
	WatchFirst bool
}

// Resume asks for the server's head, and opens a watch from the cursor. It sends the changes that the
// server replays, and sends Watching only after the last of them.
func (s *Session[T]) Resume(how Resuming) Outcome {
	// A backend declares its abilities in its requests, and a run that starts from a checkpoint has made none.
	how.WatchFirst = how.WatchFirst || !s.met
	return s.finish(s.begin("watch", how.Cursor).resume(how))
}

func (a *attempt[T]) resume(how Resuming) (End, error) {
	timeout := watchTimeout(a.run.StallTimeout)
	if how.Behind {
		timeout = replayWatch
	}
	if how.WatchFirst {
		if err := a.open(timeout); err != nil {
			return Failed, err
		}
	}
	var head Head
	if a.run.abilities.Head != nil {
		a.watch.close() // only a watch that starts after the head was read is sure to reach it
		a.watch = watch[T]{}
		var err error
		if head, err = a.head(); err != nil {
			return Failed, err
		}
		a.answered = head.Cursor != ""
	}
	a.provedAt = time.Now()
	if a.run.reached(a.cursor, head) && !how.Rejected {
		timeout = watchTimeout(a.run.StallTimeout) // there is nothing to replay
	}
	if a.watch.Watcher == nil {
		if err := a.open(timeout); err != nil {
			return Failed, err
		}
	}
	if how.Behind {
		if end, err := a.catchUp(head, how.Rejected); end != Live || err != nil {
			return end, err
		}
	}
	return Live, a.goLive()
}

// head also looks for a store that was restored to before the cursor. A watch would
// not tell: it would wait, and then skip the gap without an error.
func (a *attempt[T]) head() (Head, error) {
	head, err := a.run.abilities.Head(a.ctx, a.cursor)
	if err != nil {
		return head, a.explain(err)
	}
	a.run.Alive()
	return head, a.checkNotRewound(head)
}

func (a *attempt[T]) checkNotRewound(head Head) error {
	if a.run.before(head.Cursor, a.cursor) {
		return &Error{Class: Expired, Err: fmt.Errorf("%w, from %s to %s", ErrRewound, a.cursor, head.Cursor)}
	}
	return nil
}

// catchUp passes the replay on, and returns Live once there is evidence that it is over.
//
// A cursor at the head is such evidence, but a watch with a selector may never show one. A pause proves
// nothing on a slow link. So the watches are short, and the replay is over when the server
// itself says that it had nothing to send for the whole of one. Without either, a list has to decide.
func (a *attempt[T]) catchUp(head Head, rejected bool) (End, error) {
	began, idle := time.Now(), true
	for !a.run.reached(a.cursor, head) || rejected && !a.watch.moved {
		if head.Cursor == "" && time.Since(began) > blindReplay {
			return NeedsList, nil
		}
		item, err := a.watch.Next()
		switch err = a.explain(err); {
		case err == nil && (item.Op != Progress || item.Cursor != "" && item.Cursor != a.cursor):
			if idle, err = false, a.pass(&item); err != nil {
				return Failed, err
			}
			continue
		case errors.Is(err, ErrDone):
			return Failed, cmp.Or(a.goLive(), err) // nothing can come after this
		case errors.Is(err, io.EOF) && !a.watch.ranItsTime():
			return Closed, nil
		case errors.Is(err, ErrRenew):
			idle = false
		case err != nil && !errors.Is(err, io.EOF):
			return Failed, err
		default:
			a.run.Alive()
		}

		// The watch has ended, or has sent a heartbeat.
		switch {
		case idle && head.Lagging, err != nil && a.adrift:
			return NeedsList, nil
		case idle && err != nil:
			return Live, a.open(watchTimeout(a.run.StallTimeout))
		case idle:
			return Live, nil
		case err != nil:
			if err := a.open(replayWatch); err != nil {
				return Failed, err
			}
		}
		idle = true
	}
	return Live, nil
}
