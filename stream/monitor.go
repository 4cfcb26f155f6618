package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/internal/scope"
)

// errEnded is the reason in the health of a pipeline that has come to its end without an error.
var errEnded = errors.New("the stream has ended")

// Stats are the health and the counters of a stream. The counters never fall.
type Stats struct {
	// Health is that of the latest marker.
	Health Health

	// Ended is true once the stream has stopped for good. Health.Err is then set.
	Ended bool

	// These count the events that came out of the pipeline, by type.
	Added, Modified, Deleted, Skipped, Synced, Stale int64

	// Suppressed counts the updates that a stage dropped because they did not change its view.
	Suppressed int64

	// Reconnects counts attempts to reach the server after a failure.
	Reconnects int64

	// Relists counts finished lists after the first.
	Relists int64

	// Backlog is the number of events that [Coalesce] or a [Broadcast] subscription now holds for the reader.
	// Unlike the counters, it can fall.
	Backlog int64

	// UnhealthyFor is how long Health has not been OK, and zero while it is.
	UnhealthyFor time.Duration

	// DownFor is how long no member of a merge has been OK. Without a merge, it equals UnhealthyFor.
	DownFor time.Duration

	// StaleTime is the sum of all the time for which Health.Err has been set.
	StaleTime time.Duration

	// HeldUpFor is how long events have now been waiting for the reader without a break. It is zero
	// while the reader keeps up. The health does not show a slow reader, so watch this figure too.
	HeldUpFor time.Duration

	// HeldUpTime is the sum of all the time for which an event has waited for the reader.
	HeldUpTime time.Duration
}

// A Monitor collects the [Stats] of a pipeline that is run by something other
// than a [Stream], such as a store or a queue. The zero Monitor is ready for
// [Observe], and is safe for concurrent use.
type Monitor struct {
	meter  scope.Meter
	waits  waitTimer
	events [Progress + 1]atomic.Int64

	mu         sync.Mutex // guards the rest
	health     Health
	ended      bool
	notOKSince time.Time
	downSince  time.Time
	staleSince time.Time
	staleTime  time.Duration
}

// Observe passes events on unchanged, and keeps the stats of in and all its stages in m.
func Observe[T any](in Pipeline[T], m *Monitor) Pipeline[T] {
	pipe.NotNil("stream.Observe", in == nil || m == nil)
	return func(ctx context.Context, out chan<- Event[T]) error {
		m.begin()
		to := newObservedEmitter(ctx, out, m)
		err := in.Each(scope.Metered(ctx, &m.meter), to.Send)
		m.end(err)
		return err
	}
}

// count notes an event that is about to be sent.
func (m *Monitor) count(t Type, health Health) {
	if t <= Progress {
		m.events[t].Add(1)
	}
	if t.IsMarker() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.setHealth(health)
	}
}

// Stats returns the figures as they are now.
func (m *Monitor) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := Stats{
		Health:     m.health,
		Ended:      m.ended,
		Added:      m.events[Added].Load(),
		Modified:   m.events[Modified].Load(),
		Deleted:    m.events[Deleted].Load(),
		Skipped:    m.events[Skipped].Load(),
		Synced:     m.events[Synced].Load(),
		Stale:      m.events[Stale].Load(),
		Suppressed: m.meter.Load(scope.Suppressed),
		Reconnects: m.meter.Load(scope.Reconnects),
		Relists:    m.meter.Load(scope.Relisted),
		Backlog:    m.meter.Load(scope.Backlog),
		StaleTime:  m.staleTime,
	}
	stats.HeldUpFor, stats.HeldUpTime = m.waits.read()
	if !m.health.OK() && !m.notOKSince.IsZero() {
		stats.UnhealthyFor = time.Since(m.notOKSince)
	}
	if !m.health.anyOK() && !m.downSince.IsZero() {
		stats.DownFor = time.Since(m.downSince)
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
	m.ended, m.notOKSince, m.downSince = false, time.Now(), time.Now()
}

func (m *Monitor) end(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setHealth(m.health.ended(cmp.Or(err, errEnded)))
	m.ended = true
}

func (m *Monitor) setHealth(next Health) {
	if m.health.OK() && !next.OK() {
		m.notOKSince = time.Now()
	}
	if !next.anyOK() && m.health.anyOK() {
		m.downSince = time.Now()
	}
	switch {
	case m.health.Err == nil && next.Err != nil:
		m.staleSince = time.Now()
	case m.health.Err != nil && next.Err == nil:
		m.staleTime += time.Since(m.staleSince)
	}
	m.health = next
}
