package e2e_test

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The tests in this file start a side stream inside a backend, a stage or a member of a fleet. It must be a stream of its own.

func settingsOf(cfg *rest.Config) stream.Pipeline[struct{}] {
	return kubestream.Pipeline(kube.HTTP[struct{}](cfg, configMapResource, kube.Query{}))
}

// consulting is a wrapper that reads another stream whenever it opens a watch.
type consulting struct {
	source.Backend[pod.Summary]
	server *simulation
}

func (c consulting) Describe() source.Description { return c.Backend.(source.Describer).Describe() }

func (c consulting) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[pod.Summary], error) {
	var view stream.View[struct{}]
	err := settingsOf(c.server.cfg).Each(ctx, func(ev stream.Event[struct{}]) error {
		view.Apply(ev)
		if ev.Health.OK() {
			return io.EOF
		}
		return nil
	})
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	if view.Len() != 1 {
		c.server.t.Errorf("the side stream is healthy, and has %d of 1 ConfigMaps", view.Len())
	}
	return c.Backend.Watch(ctx, req)
}

func TestACheckpointsCursorStaysOutOfASideStream(t *testing.T) {
	file := checkpoint.File(filepath.Join(t.TempDir(), "saved"))
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		must.Get(server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}))
		server.put("a")
		for range 2 {
			saved := checkpoint.New(file, checkpoint.Options[pod.Summary]{})
			pods := kubestream.Pipeline[pod.Summary](consulting{kubestream.Pods(server.cfg, kube.Query{}), server}, podOptions{Checkpoint: saved})
			if view, err := runCheckpoint(t, saved, pods); view.Len() != 1 || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the run has %d of 1 pods, and ended with %v", view.Len(), err)
			}
		}
	})
}

func TestAForbiddenSideStreamFailsItsMemberAndNoOther(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, good *simulation) {
		bad := newSimulation(t, kubetest.Options{})
		allow := bad.Inject(kubetest.Fault{Code: 403, Resource: "configmaps"})
		member := func(cfg *rest.Config) stream.Pipeline[pod.Summary] {
			return func(ctx context.Context, out chan<- stream.Event[pod.Summary]) error {
				if _, err := store.Start(ctx, settingsOf(cfg)); err != nil {
					return err
				}
				return kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}))(ctx, out)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		fleet, err := store.Start(ctx, kubestream.InClusters(map[string]*rest.Config{"good": good.cfg, "bad": bad.cfg}, member))
		must.OK(t, err)
		if health := fleet.Snapshot().Health(); !health.Of("good").OK() || !apierrors.IsForbidden(health.Of("bad").Err) {
			t.Errorf("good is %v, and bad is %v", health.Of("good"), health.Of("bad"))
		}
		allow()
		must.OK(t, store.UntilSynced(ctx, fleet))
	})
}

func TestEverySinkRunsAStreamOfItsOwn(t *testing.T) {
	type ints = stream.Pipeline[int]
	for name, run := range map[string]func(context.Context, ints) error{
		"Start": func(ctx context.Context, p ints) error {
			s := p.Start(ctx)
			for range s.Events() { //nolint:revive // the events are of no use
			}
			return s.Err()
		},
		"Handlers":  stream.Handlers[int]{}.Run,
		"Broadcast": new(stream.Broadcast[int]).Run,
		"Store":     new(store.Store[int]).Run,
		"Queue": func(ctx context.Context, p ints) error {
			return queue.New("side", func(context.Context, stream.Key) error { return nil }).Run(ctx, queue.Keys(p))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var main, side memory.Collection[int]
				side.Fail(errors.New("down"))
				withSideStream := func(ctx context.Context, out chan<- stream.Event[int]) error {
					var running sync.WaitGroup
					defer running.Wait()
					running.Go(func() {
						// An audit would refuse Distinct in its own input.
						if err := run(ctx, stream.Distinct(kubestream.Pipeline(side.Backend(nil)), func(a, b int) bool { return a == b })); ctx.Err() == nil {
							t.Errorf("the side stream has ended: %v", err)
						}
					})
					return kubestream.Pipeline(main.Backend(nil))(ctx, out)
				}
				s := audit.Periodic(withSideStream, main.Backend(nil), time.Minute, audit.Options[int]{}).Start(t.Context())
				defer s.Close()
				eventsDuring(s, 5*time.Minute)
				if stats := s.Stats(); !stats.Health.OK() || stats.Reconnects != 0 {
					t.Errorf("the main stream is %v, and has counted %d reconnects", stats.Health, stats.Reconnects)
				}
			})
		})
	}
}

func TestRestartEndsOnAMistake(t *testing.T) {
	file := checkpoint.File(filepath.Join(t.TempDir(), "saved"))
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		pods := func(q kube.Query, options ...podOptions) stream.Pipeline[pod.Summary] {
			return kubestream.Pipeline(kubestream.Pods(server.cfg, q), options...)
		}
		for name, p := range map[string]stream.Pipeline[pod.Summary]{
			"a checkpoint without its Run":       pods(kube.Query{}, podOptions{Checkpoint: checkpoint.New(file, checkpoint.Options[pod.Summary]{})}),
			"an audit every 60 ns":               pods(kube.Query{}, podOptions{AuditInterval: 60}),
			"a stall timeout of 60 ns":           pods(kube.Query{}, podOptions{StallTimeout: 60}),
			"two values of options":              pods(kube.Query{}, podOptions{}, podOptions{}),
			"a selector that does not parse":     pods(kube.Query{Labels: "a=("}),
			"a selector that the server refuses": pods(kube.Query{Fields: "spec.nothing=x"}),
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			err := stream.Restart(p).Each(ctx, func(stream.Event[pod.Summary]) error { return nil })
			if err == nil || ctx.Err() != nil {
				t.Errorf("%s gives %v", name, err)
			}
			cancel()
		}
	})
}

func TestABroadcastThatHasEndedIsNeverHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c memory.Collection[int]
		c.Put("prod", "a", 1)
		p := kubestream.Pipeline(c.Backend(nil))
		for _, p := range []stream.Pipeline[int]{p, stream.Merge(map[string]stream.Pipeline[int]{"east": p})} {
			var shared stream.Broadcast[int]
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			reason := shared.Run(ctx, p)
			cancel()
			late := shared.Subscribe().Start(t.Context())
			events := eventsDuring(late, time.Hour)
			for _, ev := range events {
				if ev.Health.OK() || ev.Health.For(ev.Key).OK() {
					t.Errorf("%v is healthy after the end", ev)
				}
			}
			if len(events) == 0 || events[len(events)-1].Type != stream.Stale || !errors.Is(late.Err(), reason) {
				t.Errorf("the subscriber got %v, and then %v", events, late.Err())
			}
		}
	})
}

func TestTwoMembersOfNestedMergesCannotShareAnOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c memory.Collection[int]
		c.Put("ns", "p", 1)
		p := kubestream.Pipeline(c.Backend(nil))
		for sibling, refused := range map[string]bool{"east/prod": true, "east/test": false, "east/production": false} {
			s := stream.Merge(map[string]stream.Pipeline[int]{
				"east":  stream.Merge(map[string]stream.Pipeline[int]{"prod": p}),
				sibling: p,
			}).Start(t.Context())
			added := map[stream.Key]bool{}
			for _, ev := range eventsDuring(s, time.Minute) {
				if ev.Type == stream.Added && added[ev.Key] {
					t.Errorf("%v was added twice", ev.Key)
				}
				added[ev.Key] = true
			}
			if err := s.Err(); refused != (err != nil) || refused && !strings.Contains(err.Error(), sibling) {
				t.Errorf("beside %s, the error is %v", sibling, err)
			}
			s.Close()
		}
	})
}
