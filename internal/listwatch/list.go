package listwatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// mostRestarts is how often in one step a backend may start its list again in another way.
const mostRestarts = 3

var errOvertaken = errors.New("the watch has overtaken the list")

// listState is the session's latest list.
type listState struct {
	call    *call     // nil unless the list is being read
	askedAt time.Time // without the time for which the reader held it up
	endedAt time.Time

	// lastObject is a sample, for a server whose cursors cannot be ordered. No watch should announce it again.
	lastObject objectVersion

	needed     bool // no list has been completed since the reconnector asked for one
	unfinished bool // the feed has had ListBegin, but not ListEnd
	pending    bool // the feed has had ListEnd, but not the Watching that makes the list take effect
	fresh      bool // it is pending, and was made in this step

	// gate holds the watches back from ListBegin to the end of the step. It is nil while they may send.
	gate chan struct{}
}

func (s *Session) startList(how Listing) {
	c := s.newCall()
	s.list.call, s.list.askedAt, s.list.needed = &c, c.askedAt, true
	s.follow.served = false
	s.publishSynced()
	s.start(&c, func() error {
		err := s.typed.readList(&c, how)
		for restarts := 0; errors.Is(err, source.ErrRenew) && restarts < mostRestarts; restarts++ {
			err = s.typed.readList(&c, how)
		}
		return err
	})
}

// readList runs on the list's goroutine.
func (s typedSession[T]) readList(c *call, how Listing) error {
	// Nobody waits for a list's items before its end, and waking dedup for each would cost as much as decoding it.
	burst := []source.Item[T]{{Op: source.ListBegin}}
	hadItems := false

	// A view that was found wrong may have been edited, so its repair must share nothing with it.
	req := source.ListRequest{Run: &s.run, Uncached: how.Uncached, Unshared: how.Uncached}
	page, err := s.backend.List(c.ctx, req, func(item source.Item[T]) error {
		s.traffic.arrived()
		if err := validate(&item); err != nil || item.Op != source.Put {
			return err
		}
		hadItems = true
		burst = append(burst, item)
		if len(burst) < pipe.Burst {
			return nil
		}
		if err := s.lock(c.ctx); err != nil {
			return err
		}
		defer s.unlock()
		full := burst
		burst = burst[:0]
		return s.sendListed(c.ctx, full)
	})
	err = cmp.Or(c.explain(err), context.Cause(c.ctx))
	switch {
	case err != nil && hadItems && source.ClassOf(err) == source.Lost && !errors.Is(err, source.ErrDone):
		return &source.Error{Class: source.Busy, Err: err} // the server has worked for this list, so retries must slow down
	case err != nil:
		return err
	}

	if err := s.lock(c.ctx); err != nil {
		return err
	}
	defer s.unlock()
	return s.endList(c.ctx, how, burst, page.Cursor)
}

func (s typedSession[T]) sendListed(ctx context.Context, items []source.Item[T]) error {
	if s.list.gate == nil {
		s.list.gate = make(chan struct{})
	}
	s.list.unfinished, s.list.pending = true, false
	for i := range items {
		if items[i].Op == source.Put {
			s.list.lastObject = identify(&items[i])
		}
		if err := s.send(ctx, &items[i]); err != nil {
			return err
		}
	}
	return nil
}

// endList sends the last items of a list, and its end.
func (s typedSession[T]) endList(ctx context.Context, how Listing, last []source.Item[T], cursor string) error {
	s.abilities = s.run.Abilities()
	end := source.Item[T]{Op: source.ListEnd, Cause: stream.Listed, Cursor: cursor}
	switch {
	case how.Rewound || s.before(cursor, how.After):
		end.Cause = stream.Reset
		s.stopWatches()
	case s.before(cursor, s.cursor) && s.cursor != how.After:
		return errOvertaken
	}
	if err := s.sendListed(ctx, append(last, end)); err != nil {
		return err
	}
	s.cursor, s.noCursor = cursor, cursor == ""
	s.list.needed, s.list.unfinished, s.list.pending, s.list.fresh = false, false, true, true
	s.list.endedAt = time.Now()
	s.follow.heardAt, s.follow.answeredAt = s.list.endedAt, s.list.endedAt
	s.health.afterList(s.list.askedAt)
	return nil
}

// tendList opens a watch once the list is whole.
func (s *Session) tendList(now time.Time) Outcome {
	c := s.list.call
	if !c.ended() {
		if !s.stalled(now) {
			return Outcome{}
		}
		c.stop(s.stallError())
	}
	s.list.call = nil
	switch {
	case errors.Is(c.err, errOvertaken):
		// The watch that was left open has moved the cursor, so a resume can go on from there.
		s.list.needed = false
		return Outcome{End: Closed}
	case c.err != nil:
		return failedIf(s.named("list", c.err))
	}
	s.abilities = s.run.Abilities()
	s.openWatch(true)
	return Outcome{}
}

// stopList ends the list at the end of a step, and lets the watches send again.
func (s *Session) stopList() {
	if s.list.call != nil {
		s.list.call.stop(nil)
		s.list.call = nil
	}
	if s.list.unfinished && s.follow.current != nil {
		// This fails only if the session has ended.
		_ = s.typed.sendMarker(source.ListAbandoned, nil)
		s.list.unfinished = false
	}
	s.list.fresh = false
	s.openGate()
}

func (s *Session) openGate() {
	if s.list.gate != nil {
		close(s.list.gate)
		s.list.gate = nil
	}
}

// lockForWatch takes the lock once no list is in the way.
func (s *Session) lockForWatch(ctx context.Context) error {
	for {
		if err := s.lock(ctx); err != nil {
			return err
		}
		gate := s.list.gate
		if gate == nil {
			return nil
		}
		s.unlock()
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
}
