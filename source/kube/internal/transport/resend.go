package transport

import (
	"context"
	"io"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// lateResend is longer than any round trip, and shorter than the idle timeout of any proxy.
const lateResend = 3 * time.Second

// A resendGuard ends a watch that net/http is about to send again after a long wait.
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
		g.cancel(io.EOF) // as net/http reports the break of a new connection
	}
}

func (g *resendGuard) connected(got httptrace.GotConnInfo) {
	if got.Reused {
		g.reusedAt.Store(new(time.Now()))
	}
}

// answered lets a redirect through, however late it comes.
func (g *resendGuard) answered() { g.reusedAt.Store(nil) }
