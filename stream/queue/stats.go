package queue

import "time"

// Stats are the figures of a queue. Depth, Delayed and Running rise and fall. The
// others are counters, which never fall.
type Stats struct {
	Name string

	// Depth is the number of keys that are due and have not started.
	Depth int64

	// Delayed is the number of keys that wait for a retry, or for the time given to [After].
	Delayed int64

	// Running is the number of handlers that are running.
	Running int64

	// Runs counts the calls of the handler that have returned.
	Runs int64

	// Retries counts the runs that failed and were to be tried again.
	Retries int64

	// GivenUp counts the runs that ended with [GiveUp].
	GivenUp int64

	// WaitTime is the total time from when a key was due until its run started. It includes
	// waiting for the first sync, but not backoff.
	WaitTime time.Duration

	// HandleTime is the total time spent in the handler.
	HandleTime time.Duration
}

// Stats returns the figures as they are now.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Depth, stats.Delayed = int64(len(q.due)), int64(len(q.timers))
	return stats
}

func (q *Queue) count(change func(*Stats)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change(&q.stats)
}
