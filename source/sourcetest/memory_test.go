package sourcetest_test

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
)

func TestTheMemoryBackendPassesTheSuite(t *testing.T) {
	t.Parallel()
	sourcetest.Run(t, inMemory)
}

func inMemory(*testing.T) sourcetest.Harness[sourcetest.Object] {
	var store memory.Collection[sourcetest.Object]
	return sourcetest.Harness[sourcetest.Object]{
		Put: func(_ context.Context, o sourcetest.Object) error {
			store.Put("", o.Name, o)
			return nil
		},
		Delete: func(_ context.Context, name string) error {
			store.Delete("", name)
			return nil
		},
		Open: func(groups ...string) source.Backend[sourcetest.Object] {
			return store.Backend(func(o sourcetest.Object) bool { return len(groups) == 0 || slices.Contains(groups, o.Group) })
		},
		Value: func(o sourcetest.Object) string { return o.Value },
		Compact: func(context.Context) error {
			store.Compact()
			return nil
		},
	}
}

func TestABackendWithNoOptionalAbilityPassesTheSuite(t *testing.T) {
	t.Parallel()
	sourcetest.Run(t, bare)
}

func TestAProjectionOfABackendWithNoOptionalAbilityPassesTheSuite(t *testing.T) {
	t.Parallel()
	sourcetest.Run(t, func(t *testing.T) sourcetest.Harness[string] { return projected(bare(t)) })
}

func projected[T any](h sourcetest.Harness[T]) sourcetest.Harness[string] {
	return sourcetest.Harness[string]{
		Put: h.Put, Delete: h.Delete, Compact: h.Compact,
		NoSelectors: h.NoSelectors, NoHistory: h.NoHistory, NoUIDs: h.NoUIDs,
		Open:  func(groups ...string) source.Backend[string] { return source.Project(h.Open(groups...), h.Value) },
		Value: func(value string) string { return value },
	}
}

func bare(*testing.T) sourcetest.Harness[string] {
	r := &registry{values: map[string]string{}}
	return sourcetest.Harness[string]{
		Put: func(_ context.Context, o sourcetest.Object) error {
			return r.write(source.Item[string]{Op: source.Put, Name: o.Name, Object: o.Value})
		},
		Delete: func(_ context.Context, name string) error {
			return r.write(source.Item[string]{Op: source.Delete, Name: name})
		},
		Open:        func(...string) source.Backend[string] { return r },
		Value:       func(value string) string { return value },
		NoSelectors: true, NoHistory: true, NoUIDs: true,
	}
}

// A registry is the least that a backend can be: a map, and word of its changes.
type registry struct {
	mu      sync.Mutex
	values  map[string]string
	watches []chan source.Item[string]
	unsent  []source.Item[string] // since the last list, for the watch that follows it
}

func (r *registry) write(item source.Item[string]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.values[item.Name] = item.Object; item.Op == source.Delete {
		delete(r.values, item.Name)
	}
	r.unsent = append(r.unsent, item)
	for _, items := range r.watches {
		items <- item
	}
	return nil
}

func (r *registry) List(_ context.Context, _ source.ListRequest, visit func(source.Item[string]) error) (source.Page, error) {
	r.mu.Lock()
	values := maps.Clone(r.values)
	r.unsent = nil
	r.mu.Unlock()
	for name, value := range values {
		if err := visit(source.Item[string]{Op: source.Put, Name: name, Object: value}); err != nil {
			return source.Page{}, err
		}
	}
	return source.Page{}, nil
}

func (r *registry) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[string], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	items, timeout := make(chan source.Item[string], 100), time.After(req.Timeout)
	for _, item := range r.unsent {
		items <- item
	}
	r.watches = append(r.watches, items)
	return nextFunc[string](func() (item source.Item[string], err error) {
		select {
		case item = <-items:
		case <-timeout:
			err = io.EOF
		case <-ctx.Done():
			err = ctx.Err()
		}
		return item, err
	}), nil
}

type nextFunc[T any] func() (source.Item[T], error)

func (f nextFunc[T]) Next() (source.Item[T], error) { return f() }
func (nextFunc[T]) Close()                          {}
