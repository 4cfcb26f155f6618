//go:build unix

package bench_test

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/must"
)

// figures are one run's results, by unit.
type figures map[string]float64

const (
	cpuUnit      = "cpu-ns/event"
	syncUnit     = "sync-ns/object"
	allocsUnit   = "allocs/event"
	retainedUnit = "retained-B/object"
	peakUnit     = "peak-B/object"
	p50Unit      = "p50-ns"
	p99Unit      = "p99-ns"
)

// start runs a contestant until stop is called.
func start(tb testing.TB, c contestant, cfg *rest.Config, readers int) (views []*view, stop func()) {
	for range readers {
		views = append(views, &view{})
	}
	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.follow(ctx, cfg, views); !errors.Is(err, context.Canceled) {
			tb.Errorf("%s ended: %v", c.name, err)
		}
	})
	return views, func() {
		cancel()
		running.Wait()
	}
}

// cost is the CPU time, user and system, and the allocations of the whole process while work runs.
func cost(tb testing.TB, events int, work func()) figures {
	read := func() (cpu int64, allocs uint64) {
		var (
			usage  syscall.Rusage
			memory runtime.MemStats
		)
		runtime.ReadMemStats(&memory)
		must.OK(tb, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano(), memory.Mallocs
	}
	cpuBefore, allocsBefore := read()
	work()
	cpu, allocs := read()
	return figures{cpuUnit: float64(cpu-cpuBefore) / float64(events), allocsUnit: float64(allocs-allocsBefore) / float64(events)}
}

func metric(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// liveHeap collects twice, since pools are emptied in two steps.
func liveHeap() float64 {
	runtime.GC()
	debug.FreeOSMemory()
	return metric("/gc/heap/live:bytes")
}

// heldMemory is the heap and the stacks that the process holds of the operating system, garbage included.
func heldMemory() (sum float64) {
	for _, class := range []string{"heap/objects", "heap/unused", "heap/free", "heap/stacks"} {
		sum += metric("/memory/classes/" + class + ":bytes")
	}
	return sum
}

func peakMemory(work func()) (peak float64) {
	done := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ; {
			peak = max(peak, heldMemory())
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	work()
	close(done)
	sampler.Wait()
	return max(peak, heldMemory())
}

func (f figures) addLatencies(latencies []int64) {
	slices.Sort(latencies)
	f[p50Unit], f[p99Unit] = float64(latencies[len(latencies)/2]), float64(latencies[len(latencies)*99/100])
}

// compare benchmarks each contestant. It also reports its figures as shares of those of its
// peers: the first contestant, and the trimmed informer and our transport's floor if they ran before it.
func compare(b *testing.B, contestants []contestant, measure func(testing.TB, contestant) figures) {
	peers := map[string]figures{}
	for i, c := range contestants {
		b.Run("client="+c.name, func(b *testing.B) {
			delete(peers, c.name) // with -count, it has run before
			mean := report(b, peers, func() figures { return measure(b, c) })
			if i == 0 || c.name == trimmed.name || c.name == tunedFloor.name {
				peers[c.name] = mean
			}
		})
	}
}

// report gives the mean figures of b's runs, and their shares of each peer's.
func report(b *testing.B, peers map[string]figures, measure func() figures) figures {
	mean := figures{}
	for b.Loop() {
		for unit, value := range measure() {
			mean[unit] += value
		}
	}
	b.ReportMetric(0, "ns/op") // which would include the set-up
	for unit := range mean {
		mean[unit] /= float64(b.N)
		b.ReportMetric(mean[unit], unit)
		what, _, _ := strings.Cut(unit, "-")
		for name, peer := range peers {
			if peer[unit] > 0 && unit != allocsUnit && (name != tunedFloor.name || unit == cpuUnit || unit == syncUnit) {
				b.ReportMetric(mean[unit]/peer[unit], what+"/"+name)
			}
		}
	}
	return mean
}
