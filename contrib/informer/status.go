package informer

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// oldestView is how old a healthy view may be, as for any stream.
const oldestView = 150 * time.Second

var errUnwatched = errors.New("the objects are no longer listed or watched")

// A status has the health and the counters of an informer or a ListWatch. A stream.Monitor
// would not do, because a reflector runs one stream after another, and the health spans them all.
type status struct {
	mu         sync.Mutex
	stats      stream.Stats // without the times that are running
	lists      int64
	notOKSince time.Time
	staleSince time.Time
	expiresAt  time.Time // when a view that nothing follows becomes too old; zero while a stream follows it
}

// update runs change with the lock, after the passing of time has had its effect.
func (s *status) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.expiresAt.IsZero() && time.Now().After(s.expiresAt) {
		s.setErr(errUnwatched, s.expiresAt)
	}
	change()
}

// begin is called at the start of each stream.
func (s *status) begin() {
	s.update(func() {
		s.stats.Ended = false
		if s.notOKSince.IsZero() {
			s.notOKSince = time.Now()
		}
	})
}

// synced says that the stream follows the server.
func (s *status) synced() { s.update(s.setOK) }

// listEnded makes the first list count at once, since the informer reports that it has synced.
func (s *status) listEnded() {
	s.update(func() {
		s.lists++
		if s.lists == 1 {
			s.setOK()
		}
	})
}

func (s *status) failed(err error) { s.update(func() { s.setErr(err, time.Now()) }) }

// stopped says that the stream has ended for good.
func (s *status) stopped(cause error) {
	s.update(func() {
		s.setErr(cause, time.Now())
		s.stats.Ended = true
	})
}

// paused says that a stream has ended with nothing wrong. The reflector is expected to start another.
func (s *status) paused() {
	s.update(func() {
		if s.stats.Health.OK() && s.expiresAt.IsZero() {
			s.expiresAt = time.Now().Add(oldestView)
		}
	})
}

func (s *status) setOK() {
	if !s.stats.Health.OK() {
		s.stats.Synced++
	}
	if s.stats.Health.Err != nil {
		s.stats.StaleTime += time.Since(s.staleSince)
	}
	s.stats.Health, s.expiresAt = stream.Health{Synced: true}, time.Time{}
}

func (s *status) setErr(err error, at time.Time) {
	if s.stats.Health.OK() || s.notOKSince.IsZero() {
		s.notOKSince = at
	}
	if s.stats.Health.Err == nil {
		s.staleSince = at
	}
	s.stats.Stale++
	s.stats.Health.Err, s.expiresAt = err, time.Time{}
}

// count takes a Put or a Delete. The objects of a relist are no changes.
func (s *status) count(it *item, inList bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case it.Err != nil:
		s.stats.Skipped++
	case inList && s.lists > 0:
	case inList, it.Created:
		s.stats.Added++
	case it.Op == source.Delete:
		s.stats.Deleted++
	default:
		s.stats.Modified++
	}
}

// requested is called before each list or watch request.
func (s *status) requested() {
	s.update(func() {
		if s.stats.Health.Err != nil {
			s.stats.Reconnects++
		}
	})
}

func (s *status) read() (stats stream.Stats) {
	s.update(func() {
		stats = s.stats
		stats.Relists = max(0, s.lists-1)
		if !stats.Health.OK() && !s.notOKSince.IsZero() {
			stats.UnhealthyFor = time.Since(s.notOKSince)
			stats.DownFor = stats.UnhealthyFor
		}
		if stats.Health.Err != nil {
			stats.StaleTime += time.Since(s.staleSince)
		}
	})
	return stats
}

// A countedBackend tells a status of each request.
type countedBackend struct {
	source.Backend[runtime.Object]
	status *status
}

func (b countedBackend) List(ctx context.Context, req source.ListRequest, visit func(item) error) (source.Page, error) {
	b.status.requested()
	return b.Backend.List(ctx, req, visit)
}

func (b countedBackend) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[runtime.Object], error) {
	b.status.requested()
	return b.Backend.Watch(ctx, req)
}
