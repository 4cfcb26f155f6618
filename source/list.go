package source

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// mostRestarts is how often in one attempt a backend may start its list again in another way.
const mostRestarts = 3

// A Listing says how to make a list.
type Listing struct {
	// After is the last cursor that the feed has had, if any. A list is always of the
	// present, so one that is older than this shows that the server went back in time.
	After string

	// Rewound says that the server is already known to have gone back in time.
	Rewound bool

	// Uncached is as in [ListRequest].
	Uncached bool
}

// List sends the present state as a list, opens a watch from its cursor, and sends Watching.
func (s *Session[T]) List(how Listing) Outcome {
	a := s.begin("list", "")
	err := a.list(how)
	for restarts := 0; errors.Is(err, ErrRenew) && restarts < mostRestarts; restarts++ {
		err = a.list(how)
	}
	if err == nil {
		a.verb = "watch"
		err = a.open(watchTimeout(a.run.StallTimeout))
	}
	if err == nil {
		err = a.goLive()
	}
	return s.finish(Live, err)
}

func (a *attempt[T]) list(how Listing) error {
	if err := a.send(&Item[T]{Op: ListBegin}); err != nil {
		return err
	}
	// Nobody waits for a list's items before its end, and waking dedup for each would cost as much as decoding it.
	var burst []Item[T]
	flush := func() error {
		for i := range burst {
			if err := a.send(&burst[i]); err != nil {
				return err
			}
		}
		burst = burst[:0]
		return nil
	}
	// A view that was found wrong may have been edited, so its repair must share nothing with it.
	req := ListRequest{Run: a.run, Uncached: how.Uncached, Unshared: how.Uncached}
	page, err := a.backend.List(a.ctx, req, func(item Item[T]) error {
		a.run.Alive()
		if err := item.validate(); err != nil || item.Op != Put {
			return err
		}
		if burst = append(burst, item); len(burst) < pipe.Burst {
			return nil
		}
		return flush()
	})
	switch err = cmp.Or(a.explain(err), context.Cause(a.ctx)); {
	case err != nil && burst != nil && ClassOf(err) == Lost && !errors.Is(err, ErrDone):
		return &Error{Class: Busy, Err: err} // the server has worked for this list, so retries must slow down
	case err != nil:
		return err
	}

	a.run.Alive()
	end := Item[T]{Op: ListEnd, Cause: stream.Listed, Cursor: page.Cursor}
	if how.Rewound || a.run.before(page.Cursor, how.After) {
		end.Cause = stream.Reset
	}
	burst = append(burst, end)
	if err := flush(); err != nil {
		return err
	}
	a.cursor, a.adrift, a.answeredAt, a.run.provedAt = page.Cursor, page.Cursor == "", time.Now(), time.Now()
	return nil
}
