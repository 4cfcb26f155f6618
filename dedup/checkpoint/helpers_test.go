package checkpoint_test

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

var (
	errLost  = errors.New("connection refused")
	errCrash = errors.New("the handler failed")
)

// shelf is a Storage in memory.
type shelf struct {
	mu      sync.Mutex
	data    []byte
	saves   int
	failure error
}

func (s *shelf) Load(context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.data == nil {
		return nil, fs.ErrNotExist
	}
	return s.data, nil
}

func (s *shelf) Save(ctx context.Context, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(s.failure, ctx.Err()); err != nil {
		return err
	}
	s.data = data
	s.saves++
	return nil
}

// afterCrash is what a crash would leave now.
func (s *shelf) afterCrash() *shelf {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &shelf{data: s.data, saves: s.saves}
}

// server is a backend that counts its lists, and says what it is told to of itself.
type server[T any] struct {
	source.Backend[T]
	*memory.Collection[T]
	description source.Description
	lists       atomic.Int32
}

func newServer[T any]() *server[T] {
	objects := new(memory.Collection[T])
	return &server[T]{Backend: objects.Backend(nil), Collection: objects, description: source.Description{Server: "https://one", Query: "pods in prod"}}
}

// numbers has an object for each name, with the states 1, 2, 3 and so on.
func numbers(names ...string) *server[int] {
	s := newServer[int]()
	for i, name := range names {
		s.Put("", name, i+1)
	}
	return s
}

func (s *server[T]) Describe() source.Description { return s.description }

func (s *server[T]) List(ctx context.Context, req source.ListRequest, visit func(source.Item[T]) error) (source.Page, error) {
	s.lists.Add(1)
	return s.Backend.List(ctx, req, visit)
}

// A recipe makes the pipeline of a program.
type recipe[T any] func(*checkpoint.Checkpoint[T]) stream.Pipeline[T]

func from[T any](b source.Backend[T]) recipe[T] {
	return func(c *checkpoint.Checkpoint[T]) stream.Pipeline[T] {
		return kubestream.Pipeline(b, kubestream.Options[T]{Checkpoint: c})
	}
}

func merged[T any](backends map[string]source.Backend[T]) recipe[T] {
	return func(c *checkpoint.Checkpoint[T]) stream.Pipeline[T] {
		inputs := map[string]stream.Pipeline[T]{}
		for name, b := range backends {
			inputs[name] = from(b)(c)
		}
		return stream.Merge(inputs)
	}
}

// A program is run again and again on one storage.
type program[T any] struct {
	storage checkpoint.Storage
	opts    checkpoint.Options[T]
	recipe  recipe[T]
	failAt  string // the event at which the handler fails
	crashAt string // the event from which on nothing more reaches the storage of the next run

	checker sourcetest.Checker[T]
	events  []stream.Event[T] // of the last run
}

func changesOnly[T any](r recipe[T]) *program[T] {
	return &program[T]{storage: new(shelf), opts: checkpoint.Options[T]{ChangesOnly: true}, recipe: r}
}

// run runs the program for ten minutes of a synctest bubble. A bare Progress is not noted.
func (p *program[T]) run(t *testing.T) (lines []string, err error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	if !p.opts.ChangesOnly {
		p.checker = sourcetest.Checker[T]{}
	}
	p.events = nil
	inBatch := false
	c := checkpoint.New(p.storage, p.opts)
	err = c.Run(ctx, p.recipe(c), func(ev stream.Event[T]) error {
		if ev.String() == p.failAt {
			return errCrash
		}
		if ev.String() == p.crashAt {
			p.storage = p.storage.(*shelf).afterCrash()
		}
		if inBatch || ev.Type != stream.Progress || ev.Cause != 0 {
			p.events, lines = append(p.events, ev), append(lines, eventtest.Line(ev))
		}
		inBatch = ev.Continues
		return p.checker.Next(ev)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return lines, err
}

func (p *program[T]) prime(t *testing.T) {
	t.Helper()
	if _, err := p.run(t); err != nil {
		t.Fatal(err)
	}
}

func (p *program[T]) expect(t *testing.T, want ...string) {
	t.Helper()
	if got, err := p.run(t); err != nil || !slices.Equal(got, want) {
		t.Fatalf("\n got %q, and the error %v\nwant %q", got, err, want)
	}
}

func newCluster(t *testing.T, opts kubetest.Options) *kubetest.Server {
	cluster := must.Get(kubetest.NewServer(opts))
	t.Cleanup(cluster.Close)
	return cluster
}

func configMap(namespace, name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string]string{"value": value}}
}

// setting is the part of a ConfigMap that the tests read.
type setting struct {
	Data map[string]string `json:"data"`
}

func settings(cfg *rest.Config, namespace string) source.Backend[setting] {
	return kube.HTTP[setting](cfg, kube.Resource{Version: "v1", Name: "configmaps", Type: &corev1.ConfigMap{}}, kube.Query{Namespace: namespace})
}
