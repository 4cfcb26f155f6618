//go:build unix

package bench_test

import (
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/kubestream/kubestream/bench/internal/workload"
)

// A view is what every contestant maintains: the set of ready pods and their addresses.
// It holds only the set's digest, so all memory that is measured is the contestant's.
type view struct {
	mu      sync.Mutex
	digest  uint64
	frames  int // counted by the floor, which has no view
	goal    func() bool
	reached chan struct{}
	stamps  []int64 // when each change arrived, if non-nil
}

func (v *view) change(name string, ip netip.Addr, ready bool) {
	part := workload.Digest(name, ip)
	if !ready {
		part = -part
	}
	v.add(part)
}

// add takes a part of the digest, or the difference between two.
func (v *view) add(part uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.digest += part
	v.stamp()
	v.check()
}

func (v *view) frame() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.frames++
	v.stamp()
	v.check()
}

func (v *view) stamp() {
	if v.stamps != nil {
		v.stamps = append(v.stamps, time.Now().UnixNano())
	}
}

func (v *view) check() {
	if v.goal != nil && v.goal() {
		v.goal = nil
		close(v.reached)
	}
}

func (v *view) startStamping() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stamps = make([]int64, 0, 10_000)
}

func (v *view) takeStamps() []int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	stamps := v.stamps
	v.stamps = nil
	return stamps
}

// await waits for the view with this digest, or, from the floor, for this many frames.
func (v *view) await(tb testing.TB, digest uint64, frames int) {
	tb.Helper()
	v.mu.Lock()
	v.goal, v.reached = func() bool { return v.digest == digest || v.frames >= frames }, make(chan struct{})
	v.check()
	v.mu.Unlock()
	select {
	case <-v.reached:
	case <-time.After(5 * time.Minute):
		tb.Fatal("the contestant never reached the right view")
	}
}
