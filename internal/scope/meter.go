package scope

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Counter names one number of a Meter.
type Counter int

// What the stages count. Only Backlog can fall.
const (
	Suppressed Counter = iota
	Reconnects
	Relisted
	Backlog
	counters // how many there are
)

// A Meter collects the counts of every stage before the one that installed it.
type Meter struct {
	counts [counters]atomic.Int64

	mu       sync.Mutex
	followed map[*followedMeter]struct{}
}

// A followedMeter is read on demand, so that a shared run does not pay for each subscriber at each count.
type followedMeter struct {
	meter *Meter
	start [Backlog]int64 // its counters when the subscriber joined; Backlog is left out, since each subscriber has its own
}

func (f *followedMeter) since(c Counter) int64 { return f.meter.Load(c) - f.start[c] }

// Load returns the value of a counter.
func (m *Meter) Load(c Counter) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.counts[c].Load()
	if c != Backlog {
		for f := range m.followed {
			n += f.since(c)
		}
	}
	return n
}

// Meters are all the meters that observe a stage. There may be none.
type Meters []*Meter

// Metered returns the context for an input whose counts m collects too.
func Metered(ctx context.Context, m *Meter) context.Context {
	link := Of(ctx)
	link.meters = append(Meters{m}, link.meters...)
	return with(ctx, link)
}

// Meters returns the meters that the stage should count in.
func (l Link) Meters() Meters { return l.meters }

// Add moves a counter of every meter.
func (ms Meters) Add(c Counter, n int) {
	for _, m := range ms {
		m.counts[c].Add(int64(n))
	}
}

// Follow adds what the shared run of a broadcast counts, from now until stop is called, to the link's meters.
func (l Link) Follow(shared *Meter) (stop func()) {
	f := &followedMeter{meter: shared}
	for c := range Backlog {
		f.start[c] = shared.Load(c)
	}
	for _, m := range l.meters {
		m.mu.Lock()
		if m.followed == nil {
			m.followed = map[*followedMeter]struct{}{}
		}
		m.followed[f] = struct{}{}
		m.mu.Unlock()
	}
	return func() {
		for _, m := range l.meters {
			m.mu.Lock()
			delete(m.followed, f)
			for c := range Backlog {
				m.counts[c].Add(f.since(c))
			}
			m.mu.Unlock()
		}
	}
}

// A Gauge is one stage's share of the Backlog counter.
type Gauge struct {
	Meters Meters
	share  int
}

// Set replaces the share.
func (g *Gauge) Set(n int) {
	if n != g.share {
		g.Meters.Add(Backlog, n-g.share)
		g.share = n
	}
}
