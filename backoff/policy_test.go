package backoff_test

import (
	"math"
	"testing"
	"time"

	"github.com/kubestream/kubestream/backoff"
)

func TestDelaysDoubleUpToTheCapAndFillTheUpperHalf(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		policy backoff.Policy
		bounds []time.Duration
	}{
		"the zero policy":       {backoff.Policy{}, []time.Duration{500 * ms, 1000 * ms, 2000 * ms, 4000 * ms, 8000 * ms, 8000 * ms}},
		"negative values":       {backoff.Policy{Initial: -1, Max: -1}, []time.Duration{500 * ms, 1000 * ms}},
		"a cap between doubles": {backoff.Policy{Initial: 10 * ms, Max: 25 * ms}, []time.Duration{10 * ms, 20 * ms, 25 * ms, 25 * ms}},
		"a cap below the start": {backoff.Policy{Max: 100 * ms}, []time.Duration{100 * ms, 100 * ms}},
		"a start above 8 s":     {backoff.Policy{Initial: time.Minute}, []time.Duration{time.Minute, time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			for n, bound := range c.bounds {
				least, most := time.Duration(math.MaxInt64), time.Duration(0)
				for range 1000 {
					delay := c.policy.Delay(n)
					least, most = min(least, delay), max(most, delay)
				}
				if least < bound/2 || least > bound*6/10 || most > bound || most < bound*9/10 {
					t.Errorf("Delay(%d) ranges from %v to %v, want %v to %v", n, least, most, bound/2, bound)
				}
			}
		})
	}
}

func TestExtremeCountsAndCapsDoNotOverflow(t *testing.T) {
	endless := backoff.Policy{Initial: 1, Max: math.MaxInt64}
	if delay := endless.Delay(math.MaxInt); delay < math.MaxInt64/2 {
		t.Errorf("the last delay is %v", delay)
	}
	if delay := endless.Delay(math.MinInt); delay != 1 {
		t.Errorf("the delay for a negative count is %v", delay)
	}
}
