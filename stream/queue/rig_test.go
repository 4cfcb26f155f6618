package queue_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
)

// A script is a pipeline whose events the test sends.
type script[T any] chan stream.Event[T]

func (s script[T]) run(ctx context.Context, out chan<- stream.Event[T]) error {
	for {
		select {
		case ev := <-s:
			if err := stream.Send(ctx, out, ev); err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s script[T]) send(ev stream.Event[T]) {
	s <- ev
	synctest.Wait()
}

func (s script[T]) change(kind stream.Type, names ...string) {
	for _, name := range names {
		s.send(stream.Event[T]{Type: kind, Key: stream.Key{Name: name}})
	}
}

func (s script[T]) sync() {
	s.send(stream.Event[T]{Type: stream.Synced, Health: stream.Health{Synced: true}})
}

// A rig is a queue in a synctest bubble, which fails the test if a goroutine is left.
type rig struct {
	*queue.Queue
	t     *testing.T
	in    script[string]
	stop  context.CancelFunc
	ended chan error

	mu   sync.Mutex
	runs []string
}

// A behaviour is a handler that is told the number of the run, from 1, over all keys.
type behaviour func(ctx context.Context, name string, run int) error

func succeed(context.Context, string, int) error { return nil }

func newRig(t *testing.T, opts queue.Options, handle behaviour) *rig {
	r := &rig{t: t, in: make(script[string]), ended: make(chan error, 1)}
	start, count := time.Now(), 0
	r.Queue = queue.New("test", func(ctx context.Context, key stream.Key) error {
		r.mu.Lock()
		count++
		run := count
		r.runs = append(r.runs, fmt.Sprint(key, "@", time.Since(start)))
		r.mu.Unlock()
		return handle(ctx, key.Name, run)
	}, opts)
	return r
}

func (r *rig) start(inputs ...queue.Input) {
	var ctx context.Context
	ctx, r.stop = context.WithCancel(r.t.Context())
	go func() { r.ended <- r.Run(ctx, inputs...) }()
}

// synced returns a running rig whose one input has synced.
func synced(t *testing.T, opts queue.Options, handle behaviour) *rig {
	r := newRig(t, opts, handle)
	r.start(queue.Keys(r.in.run))
	r.in.sync()
	return r
}

// expect lets time pass, and checks the runs that have started since it last did.
func (r *rig) expect(wait time.Duration, want string) {
	r.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(r.runs, " "); got != want {
		r.t.Fatalf("runs: %q, want %q", got, want)
	}
	r.runs = nil
}

func (r *rig) expectStats(want queue.Stats) {
	r.t.Helper()
	want.Name = "test"
	if r.Stats() != want {
		r.t.Fatalf("stats: %+v\n  want %+v", r.Stats(), want)
	}
}
