//go:build unix

package bench_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// A hub shares a view of pods. Its readers are called with each pod that is added or modified.
type hub struct {
	join  func(reader func(modified bool))
	touch func(version int) // modifies one pod
}

// BenchmarkNewcomers lets 100 readers join at once, while a pod changes every millisecond. It gives the
// longest that a change took to reach a reader that was there before, and how much the memory rose.
func BenchmarkNewcomers(b *testing.B) {
	var peerPeak float64
	for _, client := range []struct {
		name  string
		start func(context.Context, *sync.WaitGroup) hub
	}{{"informer", informerHub}, {"kubestream", broadcastHub}} {
		b.Run("client="+client.name, func(b *testing.B) {
			var stall time.Duration
			var peak float64
			for b.Loop() {
				ctx, cancel := context.WithCancel(b.Context())
				var running sync.WaitGroup
				longest, rise := joinCrowd(client.start(ctx, &running))
				stall, peak = max(stall, longest), max(peak, rise)
				cancel()
				running.Wait()
			}
			b.ReportMetric(stall.Seconds()*1000, "stall-ms")
			b.ReportMetric(peak/1e6, "peak-MB")
			if client.name == "informer" {
				peerPeak = peak
			} else if peerPeak > 0 {
				b.ReportMetric(peak/peerPeak, "peak/informer")
			}
		})
	}
}

func joinCrowd(h hub) (stall time.Duration, rise float64) {
	var listed sync.WaitGroup
	join := func(onChange func()) {
		listed.Add(1)
		seen := 0
		h.join(func(modified bool) {
			if modified {
				onChange()
			} else if seen++; seen == *podCount {
				listed.Done()
			}
		})
	}
	arrived := make(chan struct{}, 1)
	join(func() { arrived <- struct{}{} })
	listed.Wait()

	var (
		toucher sync.WaitGroup
		done    atomic.Bool
	)
	liveHeap()
	before := heldMemory()
	toucher.Go(func() {
		for version := 1; !done.Load(); version++ {
			due := time.Now().Add(time.Millisecond)
			time.Sleep(time.Millisecond)
			h.touch(version)
			<-arrived
			stall = max(stall, time.Since(due))
		}
	})
	peak := peakMemory(func() {
		for range 100 {
			join(func() {})
		}
		listed.Wait()
	})
	done.Store(true)
	toucher.Wait()
	return stall, peak - before
}

func broadcastHub(ctx context.Context, running *sync.WaitGroup) hub {
	var (
		pods   memory.Collection[pod.Summary]
		shared stream.Broadcast[pod.Summary]
	)
	for i := range *podCount {
		pods.Put("prod", "web-"+strconv.Itoa(i), pod.Summary{})
	}
	running.Go(func() { _ = shared.Run(ctx, kubestream.Pipeline(pods.Backend(nil))) })
	return hub{
		join: func(reader func(bool)) {
			running.Go(func() {
				for ev := range shared.Subscribe().Start(ctx).Events() {
					if ev.Type.IsChange() {
						reader(ev.Type == stream.Modified)
					}
				}
			})
		},
		touch: func(version int) { pods.Put("prod", "web-0", pod.Summary{Node: strconv.Itoa(version)}) },
	}
}

type listsInPages struct{ *cache.ListWatch }

func (listsInPages) IsWatchListSemanticsUnSupported() bool { return true }

func informerHub(ctx context.Context, running *sync.WaitGroup) hub {
	named := func(i, version int) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web-" + strconv.Itoa(i), ResourceVersion: strconv.Itoa(version + 1)}}
	}
	list, changes := new(corev1.PodList), watch.NewRaceFreeFake()
	for i := range *podCount {
		list.Items = append(list.Items, *named(i, 0))
	}
	pods := cache.NewSharedInformer(listsInPages{&cache.ListWatch{
		ListWithContextFunc:  func(context.Context, metav1.ListOptions) (runtime.Object, error) { return list, nil },
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return changes, nil },
	}}, &corev1.Pod{}, 0)
	running.Go(func() { pods.RunWithContext(ctx) })
	return hub{
		join: func(reader func(bool)) {
			// It fails only once the informer has stopped.
			_, _ = pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
				AddFunc:    func(any) { reader(false) },
				UpdateFunc: func(_, _ any) { reader(true) },
			})
		},
		touch: func(version int) { changes.Modify(named(0, version)) },
	}
}
