package source

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A step that keeps failing gives way to another strategy after this many failures in a row.
const (
	resumeAttempts     = 2 // then the session lists
	listAttempts       = 2 // then it lists in another way
	connectionAttempts = 3 // then it connects again, even if no failure pointed to the connection
)

// A Session holds the cursor of one run, and takes the steps that the reconnector
// chooses: List or Resume, then Watch. A step that fails leaves no request open. Its
// error names the verb and the collection, and keeps the backend's [Class].
//
// A session changes its strategy when a step keeps failing. It gives up a cursor that the
// server will not serve, tries another kind of list, and leaves a connection for a new one.
type Session[T any] struct {
	ctx      context.Context
	out      chan<- Item[T]
	opts     Options
	name     string
	backend  Backend[T]
	orderer  Orderer         // nil if the backend does not implement Orderer
	streamer StreamLister[T] // nil if the backend does not implement StreamLister, or streaming does not work
	holders  call.Holders

	// spell covers one List or Resume and the Watch that follows it. The supervisor cancels it.
	spell    context.Context
	endSpell context.CancelCauseFunc

	cursor    string
	resumable bool
	synced    bool
	rewound   bool      // the server was seen behind the cursor, and has not been listed since
	throttled bool      // the last watch was refused because the server was overloaded
	unpaged   bool      // paged lists do not work
	listed    []Item[T] // items of the current list that have not been sent yet
	watch     *watch[T] // open between List or Resume and the end of Watch
	last      *call.Call
	lifetimes lifetimes
	progress  progress
	failures  failures
}

// failures counts, for each strategy, how often it has failed in a row.
type failures struct{ resumes, streamedLists, pagedLists, connection, silentHeads, watches, emptyWatches int }

// Resumable reports whether the session has a cursor that a watch might go on from.
func (s *Session[T]) Resumable() bool { return s.resumable }

// Close ends the open watch, if any, and releases the backend's connections. The
// session can still be used: the next step connects again.
func (s *Session[T]) Close() {
	s.hangUp()
	s.holders.Disconnect()
	if backend, ok := s.backend.(Disconnecter); ok {
		backend.Disconnect()
	}
}

// begin starts a List or a Resume.
func (s *Session[T]) begin() {
	s.hangUp()
	s.spell, s.endSpell = context.WithCancelCause(s.ctx)
}

func (s *Session[T]) hangUp() {
	s.closeWatch()
	if s.endSpell != nil {
		s.endSpell(nil)
	}
}

// newCall describes a request. It may be called from any goroutine.
func (s *Session[T]) newCall() *call.Call {
	return &call.Call{Logger: s.opts.Logger, Holders: &s.holders}
}

// request returns the watchdog for the next request of a step.
func (s *Session[T]) request(d deadlines) *watchdog {
	s.last = s.newCall()
	s.last.Unsynced = !s.synced
	return newWatchdog(s.spell, s.last, s.opts.StallTimeout, d)
}

// finish ends a step. After a failure it leaves the connection, since another may lead to
// a better replica. A server that says "list again" or "slow down" is working, so it is kept.
func (s *Session[T]) finish(err error) error {
	if err == nil {
		return nil
	}
	if s.ctx.Err() != nil {
		s.Close()
		return context.Cause(s.ctx)
	}
	s.hangUp()
	class := ClassOf(err)
	if class == Expired {
		s.resumable = false
	}
	s.rewound = s.rewound || errors.Is(err, errRewound)
	if s.failures.connection++; (class == Expired || overloaded(err)) && s.failures.connection < connectionAttempts {
		return err
	}
	s.failures.connection = 0
	if connection := s.last.Answer().Connection; connection != nil {
		connection.Distrust(silent(err) || errors.Is(err, errUnproved))
	}
	s.Close()
	return err
}

// failed names the request that err came from.
func (s *Session[T]) failed(verb string, err error) error {
	if err == nil || errors.Is(err, ErrDone) {
		return err
	}
	return fmt.Errorf("%s%s: %w", verb, s.name, err)
}

// send passes an item on. The stall timer pauses while the reader holds the stream up.
func (s *Session[T]) send(dog *watchdog, item Item[T]) error {
	if err := item.validate(); err != nil {
		return err
	}
	if item.Err != nil && item.Op == Put {
		key := stream.Key{Namespace: item.Namespace, Name: item.Name}
		s.opts.Logger.Warn("skipping an object that cannot be decoded", zap.Stringer("key", key), zap.Error(item.Err))
	}
	to := pipe.To(s.ctx, s.out)
	if to.Try(&item) {
		return nil
	}
	dog.pause()
	defer dog.resume()
	return to.Wait(s.ctx, &item)
}

// sendWatching tells dedup that the stream is following the server.
func (s *Session[T]) sendWatching(cursor string) error {
	s.synced = true
	return s.send(s.watch.dog, Item[T]{Op: Watching, Cursor: cursor})
}

// before reports whether cursor a is known to be older than b.
func (s *Session[T]) before(a, b string) bool {
	if s.orderer == nil || a == "" || b == "" {
		return false
	}
	order, err := s.orderer.Compare(a, b)
	return err == nil && order < 0
}

// overloaded reports whether the server has asked for fewer requests.
func overloaded(err error) bool {
	classed, ok := errors.AsType[*Error](err)
	return ok && classed.Class == Busy && (classed.RetryAfter > 0 || errors.Is(err, call.Overloaded))
}
