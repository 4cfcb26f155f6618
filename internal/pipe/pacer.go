package pipe

import (
	"context"
	"math/rand/v2"
	"time"
)

// The bounds of the delay between two runs of a pipeline.
const (
	shortestDelay = 4 * time.Second
	longestDelay  = time.Minute
)

// A Pacer spaces the runs of a pipeline that keeps failing. The delay doubles, with jitter.
// It starts again from the shortest after a run that has lasted for some minutes.
type Pacer struct {
	delay    time.Duration
	runBegan time.Time
}

// NewPacer returns a pacer for a pipeline whose first run begins now.
func NewPacer() *Pacer { return &Pacer{delay: shortestDelay, runBegan: time.Now()} }

// Wait returns when the next run is due, or with the cause when ctx ends.
func (p *Pacer) Wait(ctx context.Context) error {
	if time.Since(p.runBegan) > 2*longestDelay {
		p.delay = shortestDelay
	}
	err := Sleep(ctx, p.delay/2+rand.N(p.delay/2))
	p.delay, p.runBegan = min(2*p.delay, longestDelay), time.Now()
	return err
}
