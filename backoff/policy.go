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

// Delay returns the wait after a failure that had n others before it.
func (p Policy) Delay(n int) time.Duration {
	p = p.or(Policy{Initial: 500 * time.Millisecond, Max: 8 * time.Second})
	bound := min(p.Initial, p.Max)
	for ; n > 0 && bound < p.Max; n-- {
		bound += min(bound, p.Max-bound)
	}
	return bound - rand.N(bound/2+1)
}

func (p Policy) or(defaults Policy) Policy {
	initial := cmp.Or(max(p.Initial, 0), defaults.Initial)
	return Policy{Initial: initial, Max: cmp.Or(max(p.Max, 0), max(defaults.Max, initial))}
}
