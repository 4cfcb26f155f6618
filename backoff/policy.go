// Package backoff keeps a source running: it decides when to try again after a
// failure, and whether to resume or to list.
package backoff

import (
	"cmp"
	"math/rand/v2"
	"time"
)

// A Policy gives delays that double from Initial up to Max. Each is drawn from the
// upper half of its range, so that clients that failed together do not retry together.
type Policy struct {
	// Initial bounds the first delay. The default is 500 ms.
	Initial time.Duration

	// Max bounds every delay. The default is 8 s, or Initial if that is more.
	Max time.Duration
}

var defaultPolicy = Policy{Initial: 500 * time.Millisecond, Max: 8 * time.Second}

// Delay returns the wait after a failure that had n others before it.
func (p Policy) Delay(n int) time.Duration { return p.span(n).draw() }

func (p Policy) span(n int) span {
	p = p.or(defaultPolicy)
	bound := min(p.Initial, p.Max)
	for ; n > 0 && bound < p.Max; n-- {
		bound += min(bound, p.Max-bound)
	}
	return span{bound - bound/2, bound}
}

func (p Policy) or(defaults Policy) Policy {
	initial := cmp.Or(max(p.Initial, 0), defaults.Initial)
	return Policy{Initial: initial, Max: cmp.Or(max(p.Max, 0), max(defaults.Max, initial))}
}

// A span is the range that a delay is drawn from.
type span struct{ least, most time.Duration }

func (s span) draw() time.Duration { return s.least + rand.N(s.most-s.least+1) }

func (s span) halved() span { return span{s.least / 2, s.most / 2} }

func (s span) atLeast(other span) span {
	return span{max(s.least, other.least), max(s.most, other.most)}
}
