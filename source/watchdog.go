package source

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errStalled = errors.New("the server has been silent")

// A watchdog cancels the context of a request when the server has been silent for too long.
type watchdog struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	timeout time.Duration
}

func newWatchdog(ctx context.Context, timeout time.Duration) *watchdog {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("%w for %v", errStalled, timeout)) })
	return &watchdog{ctx: ctx, cancel: cancel, timer: timer, timeout: timeout}
}

func (w *watchdog) feed()  { w.timer.Reset(w.timeout) }
func (w *watchdog) pause() { w.timer.Stop() }

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explain gives the reason for a cancellation in place of whatever the backend made
// of it. A cancelled watch may well look like one that ended in good order.
func (w *watchdog) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}
