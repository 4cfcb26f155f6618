//go:build unix

package bench_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

const (
	changeEvery = 20 * time.Millisecond
	// The first save, which is of the whole view, falls among the early changes.
	earlyChanges, lateChanges = 250, 500
)

// BenchmarkCheckpoint follows the pods through their list and 15 s of 50 changes a second, without a
// checkpoint and with one. The CPU is given for the whole run, and for its last 10 s. With -large, it has ten times the pods.
func BenchmarkCheckpoint(b *testing.B) {
	spec := workload.Spec{Pods: *podCount, Updates: (earlyChanges + lateChanges) * workload.FlipEvery}
	if *large {
		spec.Pods *= 10
	}
	server := servers(b)(b, spec)
	var without figures
	for _, saves := range []bool{false, true} {
		b.Run(fmt.Sprintf("pods=%d/checkpoint=%t", spec.Pods, saves), func(b *testing.B) {
			var got figures
			for b.Loop() {
				got = followSlowly(b, server, saves)
			}
			b.ReportMetric(0, "ns/op")
			for unit, value := range got {
				b.ReportMetric(value, unit)
				if saves && without != nil && unit != "stall-ms" {
					b.ReportMetric(value/without[unit], unit[:len(unit)-len("-ms")]+"/without")
				}
			}
			without = got
		})
	}
}

func followSlowly(b *testing.B, server *workload.Server, saves bool) figures {
	_, err := server.Do(workload.Reset)
	must.OK(b, err)
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()

	// The server sends its updates at once, so the backend is made to take its time with those that are changes.
	var (
		paced   atomic.Bool
		updates int
	)
	backend := source.Project(kubestream.Pods(server.Config(), kube.Query{}), func(s pod.Summary) pod.Summary {
		if paced.Load() {
			updates++
			if updates%workload.FlipEvery == 0 {
				time.Sleep(changeEvery)
			}
		}
		return s
	})

	var (
		synced, early, late = make(chan struct{}), make(chan struct{}), make(chan struct{})
		changes             int
		last                time.Time
		stall               time.Duration
	)
	handle := func(ev stream.Event[pod.Summary]) error { //nolint:unparam // Each and Run need this signature
		switch ev.Type {
		case stream.Synced:
			paced.Store(true)
			close(synced)
		case stream.Modified:
			if changes > 0 {
				stall = max(stall, time.Since(last)-changeEvery)
			}
			last = time.Now()
			changes++
			switch changes {
			case earlyChanges:
				close(early)
			case earlyChanges + lateChanges:
				close(late)
			}
		}
		return nil
	}
	run := func() error { return kubestream.Pipeline(backend).Each(ctx, handle) }
	if saves {
		saved := checkpoint.New(checkpoint.File(filepath.Join(b.TempDir(), "state")), checkpoint.Options[pod.Summary]{})
		run = func() error {
			return saved.Run(ctx, kubestream.Pipeline(backend, kubestream.Options[pod.Summary]{Checkpoint: saved}), handle)
		}
	}

	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	await := func(moment chan struct{}) {
		select {
		case <-moment:
		case <-ctx.Done():
			b.FailNow()
		}
	}
	liveHeap()
	before := heldMemory()
	var first, steady figures
	peak := peakMemory(func() {
		first = cost(b, 1e6, func() {
			running.Go(func() {
				defer cancel()
				if err := run(); !errors.Is(err, context.Canceled) {
					b.Error(err)
				}
			})
			await(synced)
			running.Go(func() {
				if _, err := server.Do(workload.Churn); err != nil {
					b.Error(err)
				}
			})
			await(early)
		})
	})
	// Memory is not sampled meanwhile, since that would cost more CPU than the changes do.
	steady = cost(b, 1e6, func() { await(late) })
	return figures{
		"cpu-ms": first[cpuUnit] + steady[cpuUnit], "steady-cpu-ms": steady[cpuUnit],
		"peak-MB": (max(peak, heldMemory()) - before) / 1e6, "stall-ms": stall.Seconds() * 1000,
	}
}
