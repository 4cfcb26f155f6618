//go:build unix

package bench_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/joinload"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/test/rig/must"
)

func init() { joinload.ServeIfAsked() }

// A joiner keeps the result of every Service right until ctx ends.
type joiner func(ctx context.Context, cfg *rest.Config, to *joinResults) error

var (
	joinerNames = []contestant{{name: "informer"}, {name: "trimmed"}, {name: "kubestream"}}
	joiners     = map[string]joiner{"informer": joinOnInformers(nil), "trimmed": joinOnInformers(trimForJoin), "kubestream": joinOnDerive}
)

// BenchmarkJoin joins pods, Services and nodes. With -large it runs kubestream again on ten times the
// objects, with the same number of updates, and reports the cost of one as a share of that in the first run.
func BenchmarkJoin(b *testing.B) {
	var usual float64
	b.Run(fmt.Sprint("pods=", *podCount), func(b *testing.B) {
		server := startJoinServer(b, *podCount, 4**podCount)
		compare(b, joinerNames, func(tb testing.TB, c contestant) figures {
			f := measureJoin(tb, server, joiners[c.name])
			usual = f[cpuUnit] // kubestream comes last
			return f
		})
	})
	if *large {
		b.Run(fmt.Sprint("pods=", 10**podCount), func(b *testing.B) {
			server := startJoinServer(b, 10**podCount, 4**podCount)
			compare(b, joinerNames[2:], func(tb testing.TB, _ contestant) figures {
				f := measureJoin(tb, server, joinOnDerive)
				if usual > 0 {
					f["cpu/usual-size"] = f[cpuUnit] / usual
				}
				return f
			})
		})
	}
}

// callsUnit is the number of calls of the user's function, for each result that a change has affected.
const callsUnit = "calls-per-affected"

func TestEveryJoinerEndsInTheSameResults(t *testing.T) {
	server := startJoinServer(t, 100, 300)
	for name, join := range joiners {
		if calls := measureJoin(t, server, join)[callsUnit]; name == "kubestream" && calls != 1 {
			t.Errorf("the function was called %v times for each affected result, want 1", calls)
		}
	}
}

func startJoinServer(tb testing.TB, pods, updates int) *joinload.Server {
	server, err := joinload.Start(pods, updates)
	must.OK(tb, err)
	tb.Cleanup(server.Close)
	return server
}

func measureJoin(tb testing.TB, server *joinload.Server, join joiner) figures {
	results, heapBefore := &joinResults{reached: make(chan struct{}, 1)}, liveHeap()
	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	listing := cost(tb, server.Objects, func() {
		results.reach(tb, server.Listed, func() {
			running.Go(func() {
				if err := join(ctx, server.Config(), results); !errors.Is(err, context.Canceled) {
					tb.Errorf("the join ended: %v", err)
				}
			})
		})
	})
	retained := max(0, liveHeap()-heapBefore) / float64(server.Objects)

	var events, affected int
	for _, phase := range server.Phases {
		events, affected = events+phase.Events, affected+phase.Affected
	}
	results.calls.Store(0)
	f := cost(tb, events, func() {
		for _, phase := range server.Phases {
			results.reach(tb, phase.Digest, func() { must.OK(tb, server.Play(phase)) })
		}
	})
	f[retainedUnit], f["sync-ns/object"], f[callsUnit] = retained, listing[cpuUnit], float64(results.calls.Load())/float64(affected)
	return f
}

// joinResults holds only the digest of the results, so all memory that is measured is the joiner's.
type joinResults struct {
	calls, digest, goal atomic.Uint64
	reached             chan struct{}
}

// replace is given nil for a result that does not exist.
func (r *joinResults) replace(service string, old, current *joinload.Result) {
	var change uint64
	if old != nil {
		change -= old.Digest(service)
	}
	if current != nil {
		change += current.Digest(service)
	}
	if now := r.digest.Add(change); now != 0 && r.goal.CompareAndSwap(now, 0) {
		r.reached <- struct{}{}
	}
}

func (r *joinResults) reach(tb testing.TB, digest uint64, start func()) {
	r.goal.Store(digest)
	start()
	select {
	case <-r.reached:
	case <-time.After(5 * time.Minute):
		tb.Fatal("the joiner never reached the right results")
	}
}

// The fields that the join reads.
type (
	joinLabels struct {
		Labels map[string]string `json:"labels"`
	}
	joinPodFields struct {
		Metadata joinLabels `json:"metadata"`
		Spec     struct {
			NodeName string `json:"nodeName"`
		} `json:"spec"`
		Status struct {
			IP         string          `json:"podIP"`
			Conditions []joinCondition `json:"conditions"`
		} `json:"status"`
	}
	joinCondition struct {
		Type   string `json:"type"`
		Status string `json:"status"`
	}
	joinNodeFields struct {
		Metadata joinLabels `json:"metadata"`
	}
	joinServiceFields struct {
		Spec struct {
			Selector map[string]string `json:"selector"`
			Ports    []struct {
				Port int32 `json:"port"`
			} `json:"ports"`
		} `json:"spec"`
	}
)

type joinPod struct {
	App, Node, IP string
	Ready         bool
}

func joinInput[F, T any](cfg *rest.Config, kind kube.Object, keep func(F) T) *derive.Input[T] {
	return derive.From(kubestream.Pipeline(source.Project(kube.HTTP[F](cfg, kube.ResourceOf(kind), kube.Query{}), keep)))
}

func joinOnDerive(ctx context.Context, cfg *rest.Config, to *joinResults) error {
	services := joinInput(cfg, &corev1.Service{}, func(s joinServiceFields) joinServiceFields { return s })
	zones := joinInput(cfg, &corev1.Node{}, func(n joinNodeFields) string { return n.Metadata.Labels[corev1.LabelTopologyZone] })
	pods := joinInput(cfg, &corev1.Pod{}, func(p joinPodFields) joinPod {
		ready := slices.Contains(p.Status.Conditions, joinCondition{"Ready", "True"})
		return joinPod{App: p.Metadata.Labels["app"], Node: p.Spec.NodeName, IP: p.Status.IP, Ready: ready}
	})
	podsOfApp := derive.NewIndex(pods, func(key stream.Key, p joinPod) []stream.Key { return []stream.Key{key.WithName(p.App)} })

	results := derive.Map(services, func(c *derive.Context, key stream.Key, s joinServiceFields) (joinload.Result, bool) {
		to.calls.Add(1)
		result := joinload.Result{Port: s.Spec.Ports[0].Port}
		for _, p := range podsOfApp.Lookup(c, key.WithName(s.Spec.Selector["app"])) {
			if p.Ready {
				zone, _ := zones.Get(c, stream.Key{Name: p.Node})
				result.Backends = append(result.Backends, joinload.Backend{IP: p.IP, Zone: zone})
			}
		}
		return result, true
	}).Start(ctx)
	for ev := range results.Events() {
		switch ev.Type {
		case stream.Added:
			to.replace(ev.Key.Name, nil, &ev.Object)
		case stream.Modified:
			to.replace(ev.Key.Name, &ev.Old, &ev.Object)
		case stream.Deleted:
			to.replace(ev.Key.Name, &ev.Object, nil)
		}
	}
	return results.Err()
}
