package backoff

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/source"
)

const (
	// sustainedHealth resets the delays. Any success would not do: a server that lists
	// and then fails every watch would be listed again and again at the shortest delay.
	sustainedHealth = time.Minute

	// maxRetryAfter bounds what a server may ask for, so that one wrong header cannot stop a stream for good.
	maxRetryAfter = 10 * time.Minute
)

// A pace chooses the delay after each failure of one run.
type pace struct {
	lostPolicy, busyPolicy Policy
	defaults               bool // the user has not set Options.Busy

	healthySince time.Time

	// These count the failures since the last sustained health.
	lost, busy, failing, expired int
}

func newPace(opts Options) *pace {
	busy := opts.Busy.or(Policy{Initial: 3 * time.Second, Max: time.Minute})
	return &pace{lostPolicy: opts.Lost, busyPolicy: busy, defaults: opts.Busy == Policy{}}
}

func (p *pace) connected() {
	if p.healthySince.IsZero() {
		p.healthySince = time.Now()
	}
}

func (p *pace) failed(err error) time.Duration {
	if !p.healthySince.IsZero() && time.Since(p.healthySince) >= sustainedHealth {
		p.lost, p.busy, p.failing, p.expired = 0, 0, 0, 0
	}
	p.healthySince = time.Time{}
	return max(p.next(err), withJitter(retryAfter(err)))
}

func (p *pace) next(err error) time.Duration {
	class := source.ClassOf(err)
	switch class {
	case source.Lost:
		// A proxy that cuts every watch after a while is no outage, and a resume is cheap.
		if errors.Is(err, call.Served) {
			p.lost = 0
		}
		p.lost++
		return p.lostPolicy.Delay(p.lost - 1)
	case source.Expired:
		// One expiry is routine after a restart. Only more of them are a sign of trouble.
		if p.expired++; p.expired == 1 {
			return p.lostPolicy.Delay(0)
		}
	}
	// A credential plugin may call a cloud's login service, or open a browser.
	spare := errors.Is(err, call.Overloaded) || errors.Is(err, call.NoCredentials) || retryAfter(err) > 0 && class != source.Expired
	if p.defaults && !spare {
		// The session needs two failures to change its strategy, so the delay doubles at every second one.
		p.failing++
		return Policy{Initial: time.Second, Max: p.busyPolicy.Max}.Delay((p.failing - 1) / 2)
	}
	if p.busy++; errors.Is(err, call.SecondRequest) {
		p.busy++ // the server's load is counted in requests
	}
	return p.busyPolicy.Delay(p.busy - 1)
}

func retryAfter(err error) time.Duration {
	if classed, ok := errors.AsType[*source.Error](err); ok {
		return min(max(classed.RetryAfter, 0), maxRetryAfter)
	}
	return 0
}

// withJitter spreads the clients, which the server has all told to wait for the same time.
func withJitter(wait time.Duration) time.Duration { return wait + rand.N(wait/2+1) }
