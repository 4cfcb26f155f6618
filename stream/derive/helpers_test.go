package derive_test

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

type event = stream.Event[string]

var (
	errDown = errors.New("down")
	healthy = stream.Health{Synced: true}
)

func key(name string) stream.Key { return stream.Key{Name: name} }

// objects is a collection of strings that counts the runs of its pipelines.
type objects struct {
	memory.Collection[string]

	mu      sync.Mutex
	started map[string]int
	running map[string]int
	gate    chan struct{} // if set, a run waits for it to close
}

// newObjects takes objects as "name=value".
func newObjects(all ...string) *objects {
	s := &objects{started: map[string]int{}, running: map[string]int{}}
	s.put(all...)
	return s
}

func (s *objects) put(all ...string) (cursor string) {
	for _, object := range all {
		name, value, _ := strings.Cut(object, "=")
		cursor = s.Put("", name, value)
	}
	return cursor
}

func (s *objects) input() *derive.Input[string] { return derive.From(s.open(stream.Key{})) }

func (s *objects) open(k stream.Key) stream.Pipeline[string] {
	return func(ctx context.Context, out chan<- event) error {
		s.mu.Lock()
		s.started[k.Name]++
		s.running[k.Name]++
		gate := s.gate
		s.mu.Unlock()
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.running[k.Name]--
			if s.running[k.Name] == 0 {
				delete(s.running, k.Name)
			}
		}()
		if gate != nil {
			select {
			case <-gate:
			case <-ctx.Done():
			}
		}
		return eventtest.Of(s.Backend(nil))(ctx, out)
	}
}

// delay keeps the runs that start from now on from listing, until the function is called.
func (s *objects) delay() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gate := make(chan struct{})
	s.gate = gate
	return func() { close(gate) }
}

func (s *objects) starts(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.started[name]
}

func (s *objects) expectWatched(t *testing.T, names ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := slices.Sorted(maps.Keys(s.running)); !slices.Equal(got, names) {
		t.Fatalf("%q are watched, want %q", got, names)
	}
}

type getter interface {
	Get(*derive.Context, stream.Key) (string, error)
}

// resolve replaces each value by the object of that name, or by the error.
func resolve(main *derive.Input[string], others getter) stream.Pipeline[string] {
	return derive.Map(main, func(c *derive.Context, _ stream.Key, name string) (string, bool) {
		return text(others.Get(c, key(name))), true
	})
}

func text(value string, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return value
}

func byValue(in *derive.Input[string]) *derive.Index[string, stream.Key] {
	return derive.NewIndex(in, func(_ stream.Key, value string) (groups []stream.Key) {
		for name := range strings.SplitSeq(value, ",") {
			groups = append(groups, key(name))
		}
		return groups
	})
}

func names(members iter.Seq2[stream.Key, string]) string {
	var all []string
	for k := range members {
		all = append(all, k.String())
	}
	return strings.Join(all, " ")
}

func expectValue(t *testing.T, r *eventtest.Reader[string], name, want string) {
	t.Helper()
	if got := r.View[name]; got != want {
		t.Fatalf("%s is %q, want %q", name, got, want)
	}
}
