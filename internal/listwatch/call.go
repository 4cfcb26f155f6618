package listwatch

import (
	"context"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
)

// A call is one request to the backend, on a goroutine of its own.
type call struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	askedAt time.Time

	done chan struct{} // closed once err is set
	err  error
}

func (s *Session) newCall() call {
	c := call{askedAt: time.Now(), done: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(s.ctx)
	return c
}

// start runs request, and wakes the loop when it has returned.
func (s *Session) start(c *call, request func() error) {
	c.err = &source.Error{Class: source.Fatal, Err: pipe.ErrAborted}
	s.requests.Go(func() {
		defer s.wake()
		defer close(c.done)
		defer c.cancel(nil)
		c.err = c.explain(request())
	})
}

// explain returns the reason why the call was cancelled, in place of the backend's error.
// A backend may report a cancelled watch as one that the server ended normally.
func (c *call) explain(err error) error {
	if err == nil || c.ctx.Err() == nil {
		return err
	}
	if cause := context.Cause(c.ctx); !errors.Is(err, cause) {
		return cause
	}
	return err // which may add where the request was stuck
}

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// stop cancels the call, and waits for it to return.
func (c *call) stop(cause error) {
	c.cancel(cause)
	<-c.done
}
