package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
)

// claims is where the sources of a run, each on its own goroutine, fetch what was saved for them.
type claims[T any] struct {
	mu        sync.Mutex
	unclaimed map[string]*loadedOrigin[T]
	sources   map[string]claimant // by origin
	refused   bool                // a source did not fit, so the storage must be left alone
}

type claimant struct {
	describer source.Describer // nil if the backend does not implement it
	resumed   bool             // it was given the saved cursor
}

// describe is asked at each save, since a CA may rotate.
func (c claimant) describe() source.Description {
	if c.describer == nil {
		return source.Description{}
	}
	return c.describer.Describe()
}

// claim checks a source against what was saved for its origin. It returns the view that the
// source should start from, if there is one, and the cursor, unless the source has to list.
func (c *claims[T]) claim(origin string, b source.Backend[T], converted bool) (view *stream.View[T], cursor string, err error) {
	var who claimant
	who.describer, _ = b.(source.Describer)
	now := who.describe()

	c.mu.Lock()
	defer c.mu.Unlock()
	if misfit := c.misfit(origin, now); misfit != "" {
		c.refused = true
		return nil, "", fmt.Errorf("%w: it was saved %s", ErrMismatch, misfit)
	}
	if saved := c.unclaimed[origin]; saved != nil && !converted {
		view = saved.view
		// Other fingerprints probably mean a rotation, but two clusters may also have a CA in common.
		if slices.Equal(saved.Fingerprints, now.Fingerprints) && saved.Server == now.Server && saved.Query == now.Query {
			cursor = saved.Cursor
		}
	}
	delete(c.unclaimed, origin) // an input that leaves and returns starts afresh
	who.resumed = cursor != ""
	c.sources[origin] = who
	return view, cursor, nil
}

// misfit says what the checkpoint was saved for, if that is not this source. The inputs of a merge may come and go.
func (c *claims[T]) misfit(origin string, now source.Description) string {
	saved, single := c.unclaimed[origin], c.unclaimed[""]
	switch {
	case saved == nil && origin == "" && len(c.unclaimed) > 0:
		return fmt.Sprintf("by a merge of %q, but this pipeline is a single stream", slices.Sorted(maps.Keys(c.unclaimed)))
	case saved == nil && single != nil && !single.Derived && len(c.unclaimed) == 1 && len(c.sources) == 0:
		return "by a single stream, not for a merge such as this pipeline"
	case saved == nil || saved.Derived:
		return ""
	case saved.Server != now.Server:
		return fmt.Sprintf("for the cluster at %q, not %q", saved.Server, now.Server)
	case disjoint(saved.Fingerprints, now.Fingerprints):
		return fmt.Sprintf("for another cluster at %q, or for this one before its CA was replaced", saved.Server)
	case saved.Query != now.Query && !saved.vagueQuery:
		return fmt.Sprintf("for %q, not %q", saved.Query, now.Query)
	default:
		return ""
	}
}

// disjoint is false if either list is empty, because there is then nothing to compare.
func disjoint(a, b []string) bool {
	return len(a) > 0 && len(b) > 0 && !slices.ContainsFunc(a, func(item string) bool { return slices.Contains(b, item) })
}

func (c *claims[T]) source(origin string) (who claimant, claimed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	who, claimed = c.sources[origin]
	return who, claimed
}

// forget drops what was saved for an origin, once the reader no longer has that view.
func (c *claims[T]) forget(origin string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unclaimed, origin)
}

func (c *claims[T]) anyRefused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refused
}
