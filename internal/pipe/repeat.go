package pipe

import (
	"context"
	"math/rand/v2"
	"time"
)

// The bounds of the delay between two runs of a pipeline.
const (
	firstRestart = 2 * time.Second
	lastRestart  = time.Minute
)

// Repeat calls run until that returns false or ctx ends. The delay between two calls doubles,
// with jitter. It starts again from the shortest after a call that has lasted for some minutes.
func Repeat(ctx context.Context, run func() (again bool)) {
	for delay := firstRestart; ctx.Err() == nil; delay = min(2*delay, lastRestart) {
		started := time.Now()
		if !run() {
			return
		}
		if time.Since(started) > 2*lastRestart {
			delay = firstRestart
		}
		_ = Sleep(ctx, delay/2+rand.N(delay/2)) // the loop's condition sees the end of ctx
	}
}
