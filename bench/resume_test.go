//go:build unix

package bench_test

import (
	"context"
	"errors"
	"fmt"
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

// BenchmarkResume starts a stream of whole pods in three ways: by a list, by a list that fills
// a checkpoint, and from that checkpoint. It measures up to Synced. With -large, it has ten times the pods.
func BenchmarkResume(b *testing.B) {
	spec := workload.Spec{Pods: *podCount}
	if *large {
		spec.Pods *= 10
	}
	server, folder := servers(b)(b, spec), b.TempDir()
	var latest checkpoint.File
	peers := map[string]figures{}
	for _, way := range []string{"list", "first-save", "resume"} {
		b.Run(fmt.Sprintf("pods=%d/start=%s", spec.Pods, way), func(b *testing.B) {
			files := 0
			mean := report(b, peers, func() figures {
				switch files++; {
				case way == "list":
					return untilSynced(b, server, nil, stream.Listed)
				case way == "first-save" || latest == "":
					latest = checkpoint.File(filepath.Join(folder, fmt.Sprint(way, files)))
					if got := untilSynced(b, server, checkpoint.New(latest, checkpoint.Options[*corev1.Pod]{}), stream.Listed); way != "resume" {
						return got
					}
				}
				return untilSynced(b, server, checkpoint.New(latest, checkpoint.Options[*corev1.Pod]{}), stream.Resumed)
			})
			if way == "list" {
				peers[way] = mean
			}
		})
	}
}

// untilSynced keeps the pods in a view, as a reader would.
func untilSynced(b *testing.B, server *workload.Server, saved *checkpoint.Checkpoint[*corev1.Pod], want stream.Cause) figures {
	_, err := server.Do(workload.Reset)
	must.OK(b, err)
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	backend := kube.HTTP[*corev1.Pod](server.Config(), kube.ResourceOf(&corev1.Pod{}), kube.Query{})
	if want == stream.Resumed {
		backend = upToDate{backend, backend.(source.Describer)}
	}
	pods := kubestream.Pipeline(backend, kubestream.Options[*corev1.Pod]{Checkpoint: saved})

	var view stream.View[*corev1.Pod]
	handle := func(ev stream.Event[*corev1.Pod]) error {
		if view.Apply(ev); ev.Type != stream.Synced {
			return nil
		}
		if cancel(); ev.Cause != want || view.Len() != server.Pods {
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
type upToDate struct {
	source.Backend[*corev1.Pod]
	source.Describer
}

func (upToDate) Watch(ctx context.Context, _ source.WatchRequest) (source.Watcher[*corev1.Pod], error) {
	return heartbeats(func() error { time.Sleep(10 * time.Millisecond); return ctx.Err() }), nil
}

type heartbeats func() error

func (wait heartbeats) Next() (source.Item[*corev1.Pod], error) {
	return source.Item[*corev1.Pod]{Op: source.Progress}, wait()
}

func (heartbeats) Close() {}
