package backoff

import (
	"cmp"
	"errors"
	"time"

	"github.com/kubestream/kubestream/internal/listwatch"
	"github.com/kubestream/kubestream/source"
)

const (
	// sustainedHealth resets the delays. Any success would not do: a server that lists
	// and then fails every watch would be listed again and again at the shortest delay.
	sustainedHealth = time.Minute

	// startUpGrace is for how long a new stream quietly retries a failure that is common while
	// a server or a CRD is starting.
	startUpGrace = 3 * time.Second
)

// A pace has what decides the delay after a failure.
type pace struct {
	healthySince time.Time // zero while the stream is failing
	graceStarted time.Time // when the first start-up failure was retried quietly

	// These are the first and the last time that the server could not be reached, since the stream was healthy.
	downSince, downUntil time.Time

	// These count the failures since the last sustained health.
	lost, overloaded, failing, expired int
}

func (p pace) connected(now time.Time) pace {
	if p.healthySince.IsZero() {
		p.healthySince = now
	}
	p.downSince, p.downUntil = time.Time{}, time.Time{}
	return p
}

// beforeRelist returns the wait before a list that takes the place of a resume. After an outage all
// clients need one, and it is the costliest request for a server that has just returned. So they
// spread over a third of the outage, but at most over two and a half times the longest retry delay.
func (p pace) beforeRelist(opts Options) (pace, span) {
	outage := p.downUntil.Sub(p.downSince)
	p.downSince, p.downUntil = time.Time{}, time.Time{}
	return p, span{most: min(outage/3, opts.Lost.or(defaultPolicy).Max/2*5)}
}

// failed counts a failure, and returns the delay after it.
func (p pace) failed(err error, opts Options, now time.Time) (pace, span) {
	if !p.healthySince.IsZero() && now.Sub(p.healthySince) >= sustainedHealth {
		p = pace{}
	}
	p.healthySince = time.Time{}

	var wait span
	class, busy := source.ClassOf(err), opts.Busy.or(Policy{Initial: 3 * time.Second, Max: time.Minute})
	if class == source.Expired {
		p.expired++
	}
	switch {
	case class == source.Lost:
		wait = opts.Lost.span(p.lost)
		p.lost++
		if !errors.Is(err, source.ErrStalled) {
			p.downSince, p.downUntil = cmp.Or(p.downSince, now), now
		}
	case class == source.Expired && p.expired == 1:
		// One expiry is routine after a restart. Only more of them are a sign of trouble.
		wait = opts.Lost.span(0)
	case listwatch.Overloaded(err) || opts.Busy != Policy{}:
		wait = busy.span(p.overloaded)
		p.overloaded++
	default:
		// It takes two failures to change the strategy, so the delay doubles at every second one.
		wait = Policy{Initial: time.Second, Max: busy.Max}.span(p.failing / 2)
		p.failing++
	}
	return p, wait.atLeast(spread(listwatch.RetryAfter(err)))
}

// starting reports whether a failure before the first sync gets a quiet retry. That is so for a few
// seconds: after a refusal from a server that may not have loaded its roles yet, and after a request
// to come back soon, which the first watch of a new CRD gets.
func (p pace) starting(err error, opts Options, now time.Time) (_ pace, wait span, quiet bool) {
	failure, asked := listwatch.Details(err), listwatch.RetryAfter(err)
	switch {
	case failure.Class == source.Refused && failure.Unconfirmed && !opts.KeepTrying:
		wait = Policy{Initial: time.Second}.span(0)
	case failure.Class == source.Busy && asked > 0 && asked <= startUpGrace && opts.Busy == Policy{}:
		wait = spread(asked)
	default:
		return p, span{}, false
	}
	if p.graceStarted.IsZero() {
		p.graceStarted = now
	}
	return p, wait, now.Sub(p.graceStarted) < startUpGrace
}

// spread parts the clients, which the server has all told to wait for the same time.
func spread(wait time.Duration) span { return span{wait, wait + wait/2} }
