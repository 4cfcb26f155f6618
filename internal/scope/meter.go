package scope

import (
	"context"
	"sync/atomic"
)

// A Counter names one number of a Meter.
type Counter int

// What the stages count.
const (
	Suppressed Counter = iota
	Reconnects
	Relisted
	Backlog
	counters
)

// A Meter collects the counts of every stage before the one that installed it.
type Meter [counters]atomic.Int64

// Meters are all the meters that observe a stage. There may be none.
type Meters []*Meter

type metersKey struct{}

// WithMeter adds m to the meters of ctx.
func WithMeter(ctx context.Context, m *Meter) context.Context {
	return context.WithValue(ctx, metersKey{}, append(Meters{m}, MetersOf(ctx)...))
}

// MetersOf returns the meters of ctx.
func MetersOf(ctx context.Context) Meters {
	meters, _ := ctx.Value(metersKey{}).(Meters)
	return meters
}

// Add moves a counter of every meter.
func (ms Meters) Add(c Counter, n int) {
	for _, m := range ms {
		m[c].Add(int64(n))
	}
}

// A Gauge is one stage's share of a counter that can also fall.
type Gauge struct {
	Meters  Meters
	Counter Counter
	share   int
}

// Set replaces the share.
func (g *Gauge) Set(n int) {
	if n != g.share {
		g.Meters.Add(g.Counter, n-g.share)
		g.share = n
	}
}
