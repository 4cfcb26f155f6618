package ctrlcache

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// Ready returns a check for the manager's AddReadyzCheck. The cache must come from [New] or [With].
//
// The check fails until the cache runs and all its informers have synced. After that it
// fails while an informer has been stale for longer than grace. If the manager serves
// webhooks, choose a long grace: every replica loses the API server at the same moment.
func Ready(c cache.Cache, grace time.Duration) healthz.Checker {
	ours, ok := c.(*streamCache)
	return func(*http.Request) error {
		if !ok {
			return fmt.Errorf("ctrlcache.Ready needs a cache from ctrlcache.New or ctrlcache.With, but got %T", c)
		}
		if !ours.running.Load() {
			return errors.New("the cache is not running")
		}
		ours.mu.Lock()
		informers := slices.Clone(ours.informers)
		ours.mu.Unlock()

		var problems []error
		for _, t := range informers {
			problems = append(problems, t.check(grace))
		}
		return errors.Join(problems...)
	}
}

func (t tracked) check(grace time.Duration) error {
	stats := t.Stats()
	var state string
	switch {
	case !t.HasSynced():
		state = "has not synced"
	case stats.Ended:
		state = "has failed"
	case stats.UnhealthyFor > grace, stats.Health.Err != nil && grace <= 0:
		state = "has been stale for " + stats.UnhealthyFor.Truncate(time.Second).String()
	default:
		return nil
	}
	if stats.Health.Err == nil {
		return fmt.Errorf("the cache of %s %s", t.name, state)
	}
	return fmt.Errorf("the cache of %s %s: %w", t.name, state, stats.Health.Err)
}
