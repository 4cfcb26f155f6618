package source

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// A Session holds the cursor of one run, and takes the steps that the reconnector
// chooses: List or Resume, then Watch. A step that fails leaves nothing open. Its
// error names the verb and the collection, and keeps the backend's [Class].
type Session[T any] struct {
	ctx      context.Context
	out      chan<- Item[T]
	opts     Options
	name     string
	backend  Backend[T]
	orderer  Orderer         // nil if the backend is none
	streamer StreamLister[T] // nil if the backend is none, or streaming has proved not to work

	cursor    string
	resumable bool
	rewound   bool      // the server was seen behind the cursor, and has not been listed since
	listed    []Item[T] // of the list under way, and not sent yet
	watch     *watch[T] // open between List or Resume and the end of Watch

	streamFailures int // in a row
	emptyWatches   int // in a row, that ended at once
	silentWatches  int // in a row, that ran their time without a word
}

// Resumable reports whether the session has a cursor that a watch might go on from.
func (s *Session[T]) Resumable() bool { return s.resumable }

// Close ends the open watch, if any, and drops the backend's connections. The
// session can still be used: the next step connects afresh.
func (s *Session[T]) Close() {
	s.closeWatch()
	if backend, ok := s.backend.(Disconnecter); ok {
		backend.Disconnect()
	}
}

// finish ends a step. After a failure the connection is dropped: it may be the
// fault, and another may lead to a better replica.
func (s *Session[T]) finish(err error) error {
	if err == nil {
		return nil
	}
	s.Close()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if ClassOf(err) == Expired {
		s.resumable = false
	}
	return err
}

// failed names the request that err came from.
func (s *Session[T]) failed(verb string, err error) error {
	if err == nil || errors.Is(err, ErrDone) {
		return err
	}
	return fmt.Errorf("%s%s: %w", verb, s.name, err)
}

// send passes an item on. The stall timer pauses while the reader holds it up.
func (s *Session[T]) send(dog *watchdog, item Item[T]) error {
	defer dog.feed()
	if err := item.validate(); err != nil {
		return err
	}
	if item.Err != nil && item.Op == Put {
		key := stream.Key{Namespace: item.Namespace, Name: item.Name}
		s.opts.Logger.Warn("skipping an object that cannot be decoded", zap.Stringer("key", key), zap.Error(item.Err))
	}
	select {
	case s.out <- item:
		return nil
	default:
		dog.pause()
		return pipe.Send(s.ctx, s.out, item)
	}
}

// behind reports whether cursor is known to be before the session's.
func (s *Session[T]) behind(cursor string) bool {
	if s.orderer == nil || cursor == "" || s.cursor == "" {
		return false
	}
	order, err := s.orderer.Compare(cursor, s.cursor)
	return err == nil && order < 0
}
