package kubetest

import (
	"errors"
	"time"
)

// This file has the effects that a proxy or a slow network has on a response.

// errProxyCut is the cause of a request's context when a proxy has cut the response.
var errProxyCut = errors.New("a proxy cut the response")

// armCut starts the timer of a CutAfter or a CutIdle fault. The caller holds s.mu.
func (x *exchange) armCut(f *injected) {
	var timer *time.Timer
	since := time.Now()
	timer = time.AfterFunc(f.Duration, func() {
		x.locked(func() {
			if f.Effect == CutIdle && x.wroteAt.After(since) {
				since = x.wroteAt
			}
			switch left := f.Duration - time.Since(since); {
			case f.lifted || x.ending:
			case left > 0:
				timer.Reset(left)
			default:
				x.cancel(errProxyCut)
			}
		})
	})
	x.timers = append(x.timers, timer)
}

// write ignores errors, since a lost client also cancels the request's context.
func (x *exchange) write(data []byte) {
	const stepsPerSecond = 10
	for len(data) > 0 && x.r.Context().Err() == nil {
		step := len(data)
		var slow *injected
		x.locked(func() { slow, x.wroteAt = x.under(Slow), time.Now() })
		if x.r.Context().Err() != nil {
			return // a cut came first, and nothing may follow its silence
		}
		if slow != nil {
			step = min(step, max(1, slow.BytesPerSecond/stepsPerSecond))
		}
		_, _ = x.body.Write(data[:step])
		data = data[step:]
		if slow != nil {
			x.flush()
			select {
			case <-time.After(time.Duration(step) * time.Second / time.Duration(max(1, slow.BytesPerSecond))):
			case <-x.r.Context().Done():
			}
		}
	}
}

// holdsBack reports whether a flush must do nothing. net/http then sends its buffer when it is full.
func (x *exchange) holdsBack() (holds bool) {
	x.locked(func() { holds = x.wroteAt.IsZero() && x.under(HoldHeaders) != nil || x.under(Buffer) != nil })
	return holds
}
