package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kubestream/kubestream/internal/scope"
)

// Stats are the health and the counters of a stream. The counters never fall.
type Stats struct {
	Health Health

	// Ended is true once the stream has stopped for good. Health.Err is then set.
	Ended bool

	// Events that came out of the pipeline, by type.
	Added, Modified, Deleted, Skipped, Synced, Stale int64

	// Suppressed counts changes that dedup, a filter or a map found to be none.
	Suppressed int64

	// Reconnects counts attempts to reach the server after a failure.
	Reconnects int64

	// Relists counts finished lists after the first.
	Relists int64

	// Backlog is the number of events that [Coalesce] or a [Broadcast] subscription now holds for the reader.
	Backlog int64

	// UnhealthyFor is how long Health has not been OK, and zero while it is.
	UnhealthyFor time.Duration

	// StaleTime is the sum of all the time for which Health.Err has been set.
	StaleTime time.Duration
}

// A Monitor collects the [Stats] of a pipeline that is run by something other
// than a [Stream], such as a store or a queue. The zero Monitor is ready for
// [Observe], and is safe for concurrent use.
type Monitor struct {
	meter scope.Meter

	mu         sync.Mutex
	events     [Progress + 1]int64
	health     Health
	ended      bool
	notOKSince time.Time
	staleSince time.Time
	staleTime  time.Duration
}

// Observe passes events on unchanged, and keeps the stats of in and all its stages in m.
func Observe[T any](in Pipeline[T], m *Monitor) Pipeline[T] {
	if m == nil {
		return lacking[T]("Observe's monitor")
	}
	return func(ctx context.Context, out chan<- Event[T]) error {
		m.begin()
		err := in.Each(scope.Metered(ctx, &m.meter), func(ev Event[T]) error {
			m.record(ev.Type, ev.Health)
			return Send(ctx, out, ev)
		})
		m.end(err)
		return err
	}
}

// Stats returns the figures as they are now.
func (m *Monitor) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := Stats{
		Health:     m.health,
		Ended:      m.ended,
		Added:      m.events[Added],
		Modified:   m.events[Modified],
		Deleted:    m.events[Deleted],
		Skipped:    m.events[Skipped],
		Synced:     m.events[Synced],
		Stale:      m.events[Stale],
		Suppressed: m.meter.Load(scope.Suppressed),
		Reconnects: m.meter.Load(scope.Reconnects),
		Relists:    m.meter.Load(scope.Relisted),
		Backlog:    m.meter.Load(scope.Backlog),
		StaleTime:  m.staleTime,
	}
	if !m.health.OK() && !m.notOKSince.IsZero() {
		stats.UnhealthyFor = time.Since(m.notOKSince)
	}
	if m.health.Err != nil {
		stats.StaleTime += time.Since(m.staleSince)
	}
	return stats
}

func (m *Monitor) begin() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setHealth(Health{})
	m.ended, m.notOKSince = false, time.Now()
}

func (m *Monitor) record(t Type, health Health) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t <= Progress {
		m.events[t]++
	}
	if t.IsMarker() {
		m.setHealth(health)
	}
}

func (m *Monitor) end(err error) {
	if err == nil {
		err = errors.New("the stream has ended")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setHealth(Health{Synced: m.health.Synced, Err: err})
	m.ended = true
}

func (m *Monitor) setHealth(next Health) {
	if m.health.OK() && !next.OK() {
		m.notOKSince = time.Now()
	}
	switch {
	case m.health.Err == nil && next.Err != nil:
		m.staleSince = time.Now()
	case m.health.Err != nil && next.Err == nil:
		m.staleTime += time.Since(m.staleSince)
	}
	m.health = next
}
