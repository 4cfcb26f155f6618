package ctrlcache

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/kubestream/kubestream/stream"
)

// Ready returns a check for the manager's AddReadyzCheck. The cache must come from [New] or [With].
//
// The check fails until the cache runs and all its informers have synced. After that it
// fails while an informer has been stale for longer than grace. If the manager serves
// webhooks, choose a long grace: every replica loses the API server at the same moment. Leave the
// check out if it serves the conversion webhook of a kind that it caches: that cache cannot
// sync until the webhook is ready.
func Ready(c cache.Cache, grace time.Duration) healthz.Checker {
	ours, ok := c.(*streamCache)
	return func(*http.Request) error {
		if !ok {
			return fmt.Errorf("ctrlcache.Ready needs a cache from ctrlcache.New or ctrlcache.With, but got %T", c)
		}
		if !ours.running.Load() {
			return errors.New("the cache is not running")
		}
		var problems []error
		for _, t := range ours.tracked() {
			problems = append(problems, t.check(grace))
		}
		return errors.Join(problems...)
	}
}

// Stats returns the health and the counters of each informer that the cache has now. The keys are
// names such as "pods", "deployments.apps in prod" and "secrets (metadata)". The result is
// nil unless the cache comes from this package.
func Stats(c cache.Cache) map[string]stream.Stats {
	ours, ok := c.(*streamCache)
	if !ok {
		return nil
	}
	stats := map[string]stream.Stats{}
	for _, t := range ours.tracked() {
		stats[t.name] = t.Stats()
	}
	return stats
}

func (c *streamCache) tracked() []tracked {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trackedLocked()
}

// trackedLocked returns all informers, in the order of their names.
func (c *streamCache) trackedLocked() (all []tracked) {
	for _, k := range c.kinds {
		all = append(all, k.informers...)
	}
	slices.SortFunc(all, func(a, b tracked) int { return strings.Compare(a.name, b.name) })
	return all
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
