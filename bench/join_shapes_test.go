//go:build unix

package bench_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/test/rig/must"
)

// joinInputs are the inputs of one run. Only the pods change, once churn is closed.
type joinInputs struct {
	pods, apps, nodes *derive.Input[joinPod]
	churn             chan struct{}
}

func countReady(pods iter.Seq2[stream.Key, joinPod]) (ready int, ok bool) {
	for _, p := range pods {
		if p.Ready {
			ready++
		}
	}
	return ready, true
}

func podsBy(in joinInputs, value func(joinPod) string) *derive.Index[joinPod, stream.Key] {
	return derive.NewIndex(in.pods, func(_ stream.Key, p joinPod) []stream.Key { return []stream.Key{{Name: value(p)}} })
}

func readyOnNodes(in joinInputs) stream.Pipeline[int] {
	byNode := podsBy(in, func(p joinPod) string { return p.Node })
	return derive.Group(byNode, func(_ *derive.Context, _ stream.Key, pods iter.Seq2[stream.Key, joinPod]) (int, bool) {
		return countReady(pods)
	})
}

var joinShapes = []struct {
	name string
	join func(joinInputs) stream.Pipeline[int]
}{
	{"get", func(in joinInputs) stream.Pipeline[int] {
		return derive.Map(in.pods, func(c *derive.Context, _ stream.Key, p joinPod) (int, bool) {
			node, err := in.nodes.Get(c, stream.Key{Name: p.Node})
			return len(node.IP), err == nil && p.Ready
		})
	}},
	{"lookup", func(in joinInputs) stream.Pipeline[int] {
		byApp := podsBy(in, func(p joinPod) string { return p.App })
		return derive.Map(in.apps, func(c *derive.Context, app stream.Key, _ joinPod) (int, bool) {
			return countReady(byApp.Lookup(c, app))
		})
	}},
	{"flat-map", func(in joinInputs) stream.Pipeline[int] {
		return derive.FlatMap(in.pods, func(_ *derive.Context, _ stream.Key, p joinPod) map[stream.Key]int {
			return map[stream.Key]int{{Name: p.IP}: len(strconv.FormatBool(p.Ready))}
		})
	}},
	{"group", readyOnNodes},
	{"chain", func(in joinInputs) stream.Pipeline[int] {
		counts := derive.From(readyOnNodes(in))
		return derive.Map(in.nodes, func(c *derive.Context, node stream.Key, _ joinPod) (int, bool) {
			count, err := counts.Get(c, node)
			return count, err == nil
		})
	}},
}

// BenchmarkJoinShapes feeds each shape of join from memory, so that no decoding hides its cost.
// With -large it does so at ten times the size too, and reports that cost as a share of the first.
func BenchmarkJoinShapes(b *testing.B) {
	sizes := []int{*podCount}
	if *large {
		sizes = append(sizes, 10**podCount)
	}
	for _, shape := range joinShapes {
		peers := map[string]figures{}
		for _, pods := range sizes {
			b.Run(fmt.Sprintf("shape=%s/pods=%d", shape.name, pods), func(b *testing.B) {
				mean := report(b, peers, func() figures { return measureShape(b, pods, shape.join) })
				if pods == *podCount {
					peers["usual"] = mean
				}
			})
		}
	}
}

func TestEveryShapeOfJoinRuns(t *testing.T) {
	for _, shape := range joinShapes {
		measureShape(t, 100, shape.join)
	}
}

func measureShape(tb testing.TB, pods int, join func(joinInputs) stream.Pipeline[int]) figures {
	updates := 4 * min(pods, *podCount)
	in := newJoinInputs(pods, updates)
	liveHeap()
	var results *stream.Stream[int]
	list := cost(tb, pods, func() {
		results = join(in).Start(tb.Context())
		for ev := range results.Events() {
			if ev.Type == stream.Synced {
				break
			}
		}
	})
	changes := 0
	churn := cost(tb, updates, func() {
		close(in.churn)
		for ev := range results.Events() {
			if ev.Type.IsChange() {
				changes++
			}
		}
	})
	if must.OK(tb, results.Err()); changes != updates {
		tb.Errorf("%d updates have changed %d results", updates, changes)
	}
	return figures{"list-ns/pod": list[cpuUnit], "churn-ns/update": churn[cpuUnit]}
}

func newJoinInputs(pods, updates int) joinInputs {
	const podsPerApp, podsPerNode = 20, 30
	random, in := rand.New(rand.NewPCG(1, 0)), joinInputs{churn: make(chan struct{})}
	name := func(kind string, i int) string { return fmt.Sprintf("%s-%07d", kind, i) }
	listOf := func(kind string, count int) (events []stream.Event[joinPod]) {
		for i := range count {
			p := joinPod{App: name("app", i/podsPerApp), Node: name("node", random.IntN(pods/podsPerNode)), IP: name("ip", i), Ready: true}
			events = append(events, stream.Event[joinPod]{Type: stream.Added, Continues: true, Key: stream.Key{Name: name(kind, i)}, Object: p})
		}
		return events
	}
	listed, unready := listOf("pod", pods), make([]bool, pods)
	changes := make([]stream.Event[joinPod], updates)
	for u := range changes {
		i := random.IntN(pods)
		ev := listed[i]
		ev.Type, ev.Continues, ev.Old = stream.Modified, false, ev.Object
		ev.Old.Ready, ev.Object.Ready, unready[i] = !unready[i], unready[i], !unready[i]
		changes[u] = ev
	}
	in.pods, in.apps, in.nodes = in.play(listed, changes), in.play(listOf("app", pods/podsPerApp), nil), in.play(listOf("node", pods/podsPerNode), nil)
	return in
}

func (in joinInputs) play(list, changes []stream.Event[joinPod]) *derive.Input[joinPod] {
	list = append(list, stream.Event[joinPod]{Type: stream.Synced, Cause: stream.Listed, Health: stream.Health{Synced: true}})
	return derive.From(func(ctx context.Context, out chan<- stream.Event[joinPod]) error {
		to := stream.NewEmitter(ctx, out)
		send := func(events []stream.Event[joinPod]) (err error) {
			for i := 0; i < len(events) && err == nil; i++ {
				err = to.Send(events[i])
			}
			return err
		}
		if err := send(list); err != nil {
			return err
		}
		select {
		case <-in.churn:
			return send(changes)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}
