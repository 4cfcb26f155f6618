package kubetest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// errCut says that a response ends early, with nothing more to tell the client.
var errCut = errors.New("the response is cut")

// exchange is one request being served. Every byte of a successful response
// goes through it, so that faults can step in.
type exchange struct {
	Request
	s        *Server
	w        http.ResponseWriter
	r        *http.Request
	cancel   context.CancelCauseFunc
	conn     *conn
	logIndex int
	wakeup   chan struct{}
	codec    codec
	body     io.Writer // nil until the headers are sent

	// The rest is under Server.mu.
	table         *table
	hits          []hit
	sent          int  // objects sent or being sent
	inObject      bool // the frame being sent is an object
	ending        bool
	awaitsVersion bool
	watcher       *watcher
	wroteAt       time.Time
	timers        []*time.Timer
}

func (x *exchange) wake() {
	select {
	case x.wakeup <- struct{}{}:
	default:
	}
}

// sleep waits for a wake-up or the timer, which may be nil.
func (x *exchange) sleep(timer <-chan time.Time) error {
	select {
	case <-x.wakeup:
	case <-timer:
	case <-x.r.Context().Done():
		return errCut
	case <-x.conn.done:
		return errCut
	}
	return nil
}

func (x *exchange) locked(f func()) {
	x.s.mu.Lock()
	defer x.s.mu.Unlock()
	f()
}

func (x *exchange) writeHeader(code int, contentType string) {
	x.locked(func() {
		x.s.requests[x.logIndex].Code = code
		x.ending = x.ending || code != http.StatusOK
	})
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("Cache-Control", "no-cache, private")
	if warning := x.s.opts.Warning; warning != "" {
		header, _ := utilnet.NewWarningHeader(299, "-", warning) // NewServer has checked it
		x.w.Header().Set("Warning", header)
	}
	x.w.WriteHeader(code)
	x.body = x.w
}

func (x *exchange) flush() {
	if x.holdsBack() {
		return
	}
	x.endGzipMember()
	_ = http.NewResponseController(x.w).Flush()
}

// checkpoint lets faults act between frames, or in the middle of one.
func (x *exchange) checkpoint(midFrame bool) error {
	for x.r.Context().Err() == nil {
		var f *injected
		x.locked(func() {
			f = x.interruption(midFrame)
			x.ending = x.ending || (f != nil && f.Effect != Stall)
		})
		if f == nil {
			return nil
		}
		x.flush()
		switch f.Effect {
		case Stall:
			if err := x.sleep(nil); err != nil {
				return err
			}
		case Abort:
			panic(http.ErrAbortHandler)
		case ErrorEvent:
			return x.injectedStatus(f)
		default:
			return errCut
		}
	}
	return errCut
}

// send writes one frame of a list or a watch, unless a fault prevents it.
func (x *exchange) send(frame []byte, isObject bool) error {
	if err := x.checkpoint(false); err != nil {
		return err
	}
	x.locked(func() { x.begin(isObject) })
	return x.finish(frame)
}

// begin counts the next frame. The caller holds s.mu.
func (x *exchange) begin(isObject bool) {
	x.inObject = isObject
	if isObject {
		x.sent++
	}
}

// finish writes the frame that begin counted.
func (x *exchange) finish(frame []byte) error {
	half := len(frame) / 2
	x.write(frame[:half])
	if err := x.checkpoint(true); err != nil {
		return err
	}
	x.write(frame[half:])
	return nil
}

// awaitVersion gives the replica three seconds to reach a version, as the real
// server does.
func (x *exchange) awaitVersion(version uint64) error {
	const patience = 3 * time.Second
	deadline := time.Now().Add(patience)
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		var have uint64
		x.locked(func() {
			have = x.horizon()
			x.awaitsVersion = have < version
		})
		if have >= version {
			return nil
		}
		if !time.Now().Before(deadline) {
			return tooLarge(version, have, 1)
		}
		if err := x.sleep(timer.C); err != nil {
			return err
		}
	}
}

// awaitStore holds a request up while the replica has lost its store.
func (x *exchange) awaitStore() error {
	const patience = time.Minute
	deadline := time.Now().Add(patience)
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		var lost bool
		x.locked(func() { lost = x.under(LoseStore) != nil })
		switch {
		case !lost:
			return nil
		case !time.Now().Before(deadline):
			return apierrors.NewTimeoutError("request did not complete within the allotted timeout", 0)
		}
		if err := x.sleep(timer.C); err != nil {
			return err
		}
	}
}

// lockOpen takes s.mu, unless the connection is closed. Rewind closes them all,
// so versions checked earlier in the request are still good.
func (x *exchange) lockOpen() error {
	x.s.mu.Lock()
	if x.conn.closed.Load() {
		x.s.mu.Unlock()
		return errCut
	}
	return nil
}
