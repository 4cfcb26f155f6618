//go:build unix

package bench_test

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
)

// BenchmarkMergeStart gives the CPU for each input of a merge that starts, syncs and stops.
func BenchmarkMergeStart(b *testing.B) {
	for _, saved := range []string{"none", "new", "resumed"} {
		var small float64
		for _, inputs := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("checkpoint=%s/inputs=%d", saved, inputs), func(b *testing.B) {
				var cpu float64
				for b.Loop() {
					run := mergeOf(b, inputs, saved != "none")
					if saved == "resumed" {
						run()
					}
					liveHeap()
					cpu += cost(b, inputs, run)[cpuUnit]
				}
				cpu /= float64(b.N)
				b.ReportMetric(0, "ns/op")
				if b.ReportMetric(cpu, "cpu-ns/input"); inputs == 1000 {
					small = cpu
				} else if small > 0 {
					b.ReportMetric(cpu/small, "cpu/small")
				}
			})
		}
	}
}

func mergeOf(b *testing.B, size int, withCheckpoint bool) (runUntilSynced func()) {
	var opts kubestream.Options[int]
	saved := checkpoint.New(checkpoint.File(filepath.Join(b.TempDir(), "state")), checkpoint.Options[int]{})
	if withCheckpoint {
		opts.Checkpoint = saved
	}
	inputs := map[string]stream.Pipeline[int]{}
	for i := range size {
		objects := new(memory.Collection[int])
		objects.Put("", "a", i)
		inputs[strconv.Itoa(i)] = kubestream.Pipeline(objects.Backend(nil), opts)
	}
	untilSynced := func(ev stream.Event[int]) error {
		if ev.Health.OK() {
			return io.EOF
		}
		return nil
	}
	return func() {
		var err error
		if withCheckpoint {
			err = saved.Run(b.Context(), stream.Merge(inputs), untilSynced)
		} else {
			err = stream.Merge(inputs).Each(b.Context(), untilSynced)
		}
		if !errors.Is(err, io.EOF) {
			b.Fatal(err)
		}
	}
}
