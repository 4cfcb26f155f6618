//go:build unix

package bench_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkResume starts a stream in three ways: by a list, by a list that fills a checkpoint,
// and from that checkpoint. It measures up to Synced. With -large, it has ten times the pods.
func BenchmarkResume(b *testing.B) {
	spec := workload.Spec{Pods: *podCount}
	if *large {
		spec.Pods *= 10
	}
	server, pods := servers(b)(b, spec), kube.ResourceOf(&corev1.Pod{})
	b.Run("state=pod", func(b *testing.B) {
		threeStarts(b, server, kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{}))
	})
	b.Run("state=summary", func(b *testing.B) { threeStarts(b, server, kubestream.Pods(server.Config(), kube.Query{})) })
}

func threeStarts[T any](b *testing.B, server *workload.Server, backend source.Backend[T]) {
	var latest checkpoint.File
	firstSave := func(b *testing.B, folder string) figures {
		latest = checkpoint.File(filepath.Join(folder, "state"))
		_ = os.Remove(string(latest))
		return untilSynced(b, server, backend, checkpoint.New(latest, checkpoint.Options[T]{}), stream.Listed)
	}
	folder, peers := b.TempDir(), map[string]figures{}
	name := func(start string) string { return fmt.Sprintf("pods=%d/start=%s", server.Pods, start) }
	b.Run(name("list"), func(b *testing.B) {
		peers["list"] = report(b, nil, func() figures { return untilSynced(b, server, backend, nil, stream.Listed) })
	})
	b.Run(name("first-save"), func(b *testing.B) { report(b, peers, func() figures { return firstSave(b, folder) }) })
	b.Run(name("resume"), func(b *testing.B) {
		if latest == "" {
			firstSave(b, folder)
		}
		report(b, peers, func() figures {
			return untilSynced(b, server, backend, checkpoint.New(latest, checkpoint.Options[T]{}), stream.Resumed)
		})
	})
}

// untilSynced keeps the pods in a view, as a reader would.
func untilSynced[T any](b *testing.B, server *workload.Server, backend source.Backend[T], saved *checkpoint.Checkpoint[T], want stream.Cause) figures {
	_, err := server.Do(workload.Reset)
	must.OK(b, err)
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	if want == stream.Resumed {
		backend = upToDate[T]{backend, backend.(source.Describer)}
	}
	pods := kubestream.Pipeline(backend, kubestream.Options[T]{Checkpoint: saved})

	var view stream.View[T]
	handle := func(ev stream.Event[T]) error {
		if view.Apply(ev); ev.Type != stream.Synced {
			return nil
		}
		cancel()
		if ev.Cause != want || view.Len() != server.Pods {
			return fmt.Errorf("the stream is %v, with %d pods", ev, view.Len())
		}
		return nil
	}
	liveHeap()
	before := heldMemory()
	var got figures
	peak := peakMemory(func() {
		got = cost(b, 1e6, func() {
			if saved == nil {
				err = pods.Each(ctx, handle)
			} else {
				err = saved.Run(ctx, pods, handle)
			}
		})
	})
	if !errors.Is(err, context.Canceled) {
		b.Fatal(err)
	}
	return figures{"cpu-ms": got[cpuUnit], "peak-MB": (peak - before) / 1e6}
}

// upToDate answers a resumed watch with nothing but heartbeats, since the workload's server serves only lists.
type upToDate[T any] struct {
	source.Backend[T]
	source.Describer
}

func (upToDate[T]) Watch(ctx context.Context, req source.WatchRequest) (source.Watcher[T], error) {
	req.Run.Use(source.Abilities{Compare: kube.CompareCursors, Head: func(_ context.Context, cursor string) (string, error) { return cursor, nil }})
	return heartbeats[T](func() error { time.Sleep(10 * time.Millisecond); return ctx.Err() }), nil
}

type heartbeats[T any] func() error

func (wait heartbeats[T]) Next() (source.Item[T], error) {
	return source.Item[T]{Op: source.Progress}, wait()
}

func (heartbeats[T]) Close() {}
