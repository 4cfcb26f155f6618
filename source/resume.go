package source

import (
	"cmp"
	"context"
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
	head, err := a.head()
	if err != nil {
		return Failed, err
	}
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

// head returns the server's present cursor, or "" if that cannot be known. It also looks for a store that
// was restored to before the cursor. A watch would not tell: it would wait, and then skip the gap without an error.
func (a *attempt[T]) head() (string, error) {
	if a.run.abilities.Head == nil {
		return "", nil
	}
	a.watch.close() // only a watch that starts after the head was read is sure to reach it
	a.watch = watch[T]{}
	askedAt := time.Now()
	head, err := a.readHead(a.ctx)
	if err != nil {
		return "", a.explain(err)
	}
	a.run.Alive()
	if head != "" {
		a.answeredAt = time.Now()
	}
	if a.run.abilities.Prove == nil || head == "" {
		a.run.provedAt = askedAt
	}
	return head, a.proveIfDue()
}

func (a *attempt[T]) readHead(ctx context.Context) (string, error) {
	head, err := a.run.abilities.Head(ctx, a.cursor)
	if err == nil && a.run.before(head, a.cursor) {
		return "", &Error{Class: Expired, Err: fmt.Errorf("%w, from %s to %s", ErrRewound, a.cursor, head)}
	}
	return head, err
}

// catchUp passes the replay on, and returns Live once there is evidence that it is over.
//
// A cursor at the head is such evidence, but a watch with a selector may never show one. A pause proves
// nothing on a slow link. So the watches are short, and the replay is over when the server
// itself says that it had nothing to send for the whole of one. Without either, a list has to decide.
func (a *attempt[T]) catchUp(head string, rejected bool) (End, error) {
	began, idle, lags := time.Now(), true, false
	if ask := a.run.abilities.Lags; ask != nil && head != "" && !a.run.reached(a.cursor, head) {
		var err error
		if lags, err = ask(a.ctx, head); err != nil {
			return Failed, a.explain(err)
		}
		idle = a.watch.age() < replayWatch/2 // otherwise the answer may be newer than all that this watch could bring
	}
	for !a.run.reached(a.cursor, head) || rejected && !a.watch.moved {
		if head == "" && time.Since(began) > blindReplay {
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
		case idle && lags, err != nil && a.adrift:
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
