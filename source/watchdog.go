package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream/internal/call"
)

var (
	errStalled = errors.New("the server has been silent")
	errOverdue = errors.New("the server did not answer in time")
)

// deadlines say for how long a request may be silent, apart from the stall timeout.
type deadlines struct {
	// patience, if set, ends the request early with errOverdue, so that another can be tried.
	// Time spent in a credential plugin does not count towards it.
	patience time.Duration

	// silence is how long the server was silent to the request that this one replaces.
	// It counts towards the stall timeout.
	silence time.Duration
}

// A watchdog cancels the context of a request when the server has been silent for too long.
// It is fed for every item, so feeding only notes the time, and the timer checks that note.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	call   *call.Call
	start  time.Time
	stall  time.Duration

	// These are durations. The first two are counted from start.
	heard, sent, patience atomic.Int64

	paused, loggingIn atomic.Bool

	mu    sync.Mutex
	timer *time.Timer
}

// newWatchdog returns a watchdog whose context carries c.
func newWatchdog(ctx context.Context, c *call.Call, stall time.Duration, d deadlines) *watchdog {
	w := &watchdog{call: c, start: time.Now(), stall: stall}
	c.Watchdog = w
	w.ctx, w.cancel = context.WithCancelCause(call.With(ctx, c))
	w.heard.Store(int64(-d.silence))
	w.timer = time.AfterFunc(stall, w.check)
	w.setPatience(d.patience)
	return w
}

func (w *watchdog) age() time.Duration { return time.Since(w.start) }

func (w *watchdog) silence() time.Duration { return w.age() - time.Duration(w.heard.Load()) }

// check cancels the request if a deadline has passed, and otherwise sets the timer for the next one.
func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	paused, loggingIn := w.paused.Load(), w.loggingIn.Load()
	silence := w.silence()
	if paused {
		silence = 0
	}
	waited := min(silence, w.age()-time.Duration(w.sent.Load()))
	if loggingIn {
		waited = 0
	}
	switch patience := time.Duration(w.patience.Load()); {
	case w.ctx.Err() != nil:
	case silence >= w.stall && loggingIn:
		w.cancel(fmt.Errorf("the credential plugin has not finished in %v", w.stall))
	case silence >= w.stall:
		w.cancel(fmt.Errorf("%w for %v", errStalled, w.stall))
	case patience == 0:
		w.timer.Reset(w.stall - silence)
	case waited >= patience:
		w.cancel(errOverdue)
	default:
		w.timer.Reset(min(w.stall-silence, patience-waited))
	}
}

func (w *watchdog) setPatience(patience time.Duration) {
	w.patience.Store(int64(patience))
	w.check()
}

func (w *watchdog) feed() { w.heard.Store(int64(w.age())) }

func (w *watchdog) pause() { w.paused.Store(true) }

func (w *watchdog) resume() {
	w.feed()
	w.paused.Store(false)
}

// LoggingIn implements [call.Watchdog].
func (w *watchdog) LoggingIn() { w.loggingIn.Store(true) }

// Sent implements [call.Watchdog].
func (w *watchdog) Sent() {
	if w.loggingIn.Load() {
		w.sent.Store(int64(w.age()))
		w.loggingIn.Store(false)
	}
}

// Arrived implements [call.Watchdog].
func (w *watchdog) Arrived() { w.feed() }

func (w *watchdog) stop() {
	w.cancel(nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
}

// explain returns the reason why the request was cancelled, in place of the backend's error.
// A backend may report a cancelled watch as one that the server ended normally.
func (w *watchdog) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

// silent reports whether a watchdog ended the request.
func silent(err error) bool { return errors.Is(err, errStalled) || errors.Is(err, errOverdue) }
