package kube

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/kubestream/kubestream/source"
)

// failureMemory is the least time for which a server's error stands in for the reads of other streams.
const failureMemory = 2 * time.Second

// A reading is the result of one small read: the server had this version at that time.
type reading struct {
	at      time.Time
	version string
	cached  bool     // the watch cache had it too
	conn    net.Conn // over which it was read
	err     error
}

// sharedReads lets the streams of one connection share their health checks. They have identical
// configs, or they would not share the connection. The zero value is ready for use.
type sharedReads struct {
	flights singleflight.Group

	mu     sync.Mutex
	latest map[string]sharedReading
}

type sharedReading struct {
	reading
	answeredAt time.Time
}

// get returns a reading that accept is content with. That is the latest one with this key, or
// the one that is being made, or else a new one from read. It may also return an error of the server.
func (s *sharedReads) get(ctx context.Context, key string, accept func(reading) bool, read func(context.Context) reading) reading {
	serves := func(r sharedReading) bool {
		if r.err == nil {
			return accept(r.reading)
		}
		// Any other failure may concern only the stream that met it, as a missing right does.
		return source.ClassOf(r.err) == source.Busy && time.Since(r.answeredAt) < max(failureMemory, retryAfterOf(r.err))
	}
	s.mu.Lock()
	latest, found := s.latest[key]
	s.mu.Unlock()
	if found && serves(latest) {
		return latest.reading
	}

	// The first flight may have begun too early for this caller. The second cannot have.
	const mostFlights = 2
	for range mostFlights {
		r, ours := s.join(ctx, key, read)
		if ours || serves(r) {
			return r.reading
		}
	}
	return read(ctx)
}

// join waits for the flight with this key, and starts it if there is none. It reports whether the result is the caller's own.
func (s *sharedReads) join(ctx context.Context, key string, read func(context.Context) reading) (_ sharedReading, ours bool) {
	// Whoever sets this first decides whether read is called. So it never outlives the call of join.
	var decided atomic.Bool
	flight := s.flights.DoChan(key, func() (any, error) {
		if decided.Swap(true) {
			return sharedReading{reading: reading{err: context.Canceled}}, nil
		}
		r := sharedReading{reading: read(ctx)}
		r.answeredAt = time.Now()
		s.remember(key, r)
		return r, nil
	})
	select {
	case result := <-flight:
		return result.Val.(sharedReading), decided.Load()
	case <-ctx.Done():
		if decided.Swap(true) {
			<-flight
		}
		return sharedReading{reading: reading{err: context.Cause(ctx)}}, true
	}
}

func (s *sharedReads) remember(key string, r sharedReading) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		s.latest = map[string]sharedReading{}
	}
	s.latest[key] = r
}
