package transport

import (
	"context"
	"fmt"
	"io"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// lateResend is longer than any round trip, and shorter than the idle timeout of any proxy.
const lateResend = 3 * time.Second

var errCutUnanswered = fmt.Errorf("the connection was closed before the answer: %w", io.EOF)

// A resendGuard ends a request that net/http is about to send again after a long wait.
//
// net/http silently repeats a GET if a reused connection breaks before the answer. That is right if the
// server closed it while it was idle, which shows at once. A later break is a restart or a proxy's timeout.
// The stream must see each of those, and its time, to look for a restore and to recognise the proxy.
type resendGuard struct {
	cancel   context.CancelCauseFunc
	reusedAt atomic.Pointer[time.Time] // nil unless the request waits for its answer on a reused connection
}

func (g *resendGuard) beforeAttempt() {
	if at := g.reusedAt.Swap(nil); at != nil && time.Since(*at) >= lateResend {
		g.cancel(errCutUnanswered)
	}
}

func (g *resendGuard) connected(got httptrace.GotConnInfo) {
	if got.Reused {
		g.reusedAt.Store(new(time.Now()))
	}
}

// answered lets a redirect through, however late it comes.
func (g *resendGuard) answered() { g.reusedAt.Store(nil) }
