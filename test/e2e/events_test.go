package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/replay"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/probe"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// Functions were once compared by their code, so two closures were always equal.
func TestAResultThatHoldsAClosureIsModified(t *testing.T) {
	type route struct{ Pick func() string }
	routeTo := func(target string) route { return route{func() string { return target }} }
	for name, build := range map[string]func(stream.Pipeline[string]) stream.Pipeline[route]{
		"stream.Map": func(p stream.Pipeline[string]) stream.Pipeline[route] { return stream.Map(p, routeTo) },
		"derive.Map": func(p stream.Pipeline[string]) stream.Pipeline[route] {
			return derive.Map(derive.From(p), func(_ *derive.Context, _ stream.Key, s string) (route, bool) { return routeTo(s), true })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var targets memory.Collection[string]
			targets.Put("prod", "web", "10.0.0.1")
			r := eventtest.Start(t, build(kubestream.Pipeline(targets.Backend(nil))))
			r.UntilOK()
			targets.Put("prod", "web", "10.0.0.2")
			if ev := r.Expect("modified prod/web")[0]; ev.Object.Pick() != "10.0.0.2" || !ev.Health.OK() {
				t.Errorf("%s: the route leads to %s, and the health is %v", name, ev.Object.Pick(), ev.Health)
			}
		})
	}
}

// ofItems is the pipeline of a feed that says these things, and then nothing.
func ofItems[T any](items ...source.Item[T]) stream.Pipeline[T] {
	return dedup.ByState(func(ctx context.Context, out chan<- source.Item[T]) error {
		for _, item := range append([]source.Item[T]{{Op: source.Watching}}, items...) {
			out <- item
		}
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

func TestADeleteWithoutAnObjectHasTheLastStateAsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := eventtest.Start(t, ofItems(source.Item[*int]{Op: source.Put, Name: "a", Object: new(1)}, source.Item[*int]{Op: source.Delete, Name: "a"}))
		if ev := r.Expect("synced (resumed)", "added a", "deleted a (removed)")[2]; ev.Final != ev.Object {
			t.Errorf("Final is %v", ev.Final)
		}
	})
}

func TestMapIsNotGivenALastStateThatAFilterRejects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := ofItems(source.Item[[]int]{Op: source.Put, Name: "a", Object: []int{7}}, source.Item[[]int]{Op: source.Delete, Name: "a", Object: []int{}})
		filled := stream.Filter(all, func(list []int) bool { return len(list) > 0 })
		r := eventtest.Start(t, stream.Map(filled, func(list []int) int { return list[0] }))
		if ev := r.Expect("synced (resumed)", "added a", "deleted a (removed)")[2]; ev.Final != 7 {
			t.Errorf("Final is %v", ev.Final)
		}
	})
}

func TestEveryEndOfASkipIsAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := source.Item[int]{Op: source.Put, Name: "a", Err: errors.New("garbled")}
		good, gone := source.Item[int]{Op: source.Put, Name: "a", Object: 1}, source.Item[int]{Op: source.Delete, Name: "a"}
		r := eventtest.Start(t, ofItems(broken, gone, broken, good, broken, good, broken, gone))
		r.Expect("synced (resumed)",
			"skipped a", "unskipped a",
			"skipped a", "added a +", "unskipped a +", "progress",
			"skipped a", "unskipped a",
			"skipped a", "deleted a (removed) +", "unskipped a +", "progress")
	})
}

func TestAHandlerDoesNotTakeAnUndecodableObjectForDeleted(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		must.Get(server.PutCorrupt(readyPodIn("prod", "owner", "10.0.0.1"), "status.phase"))
		must.Get(server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "child"}}))
		var owners store.Store[pod.Summary]
		q := queue.New("owners", func(_ context.Context, key stream.Key) error {
			if _, ok := owners.Snapshot().Get(key); !ok {
				t.Errorf("%v exists, but the handler would now clean up after it", key)
			}
			return nil
		}, queue.Options{Logger: zap.NewNop()})
		children := kube.HTTP[struct{}](server.Config(), kube.ResourceOf(&corev1.ConfigMap{}), kube.Query{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_ = q.Run(ctx,
			queue.Keys(owners.Track(kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{})))),
			queue.KeysOf(kubestream.Pipeline(children), func(key stream.Key, _ struct{}) []stream.Key { return []stream.Key{key.WithName("owner")} }))
		if err := q.UntilHandled(t.Context()); err != nil {
			t.Errorf("the skipped key has kept the queue unready: %v", err)
		}
	})
}

func TestUntilAcceptsTheLastViewOfAFinishedRecording(t *testing.T) {
	const list = `{"kind":"List","apiVersion":"v1","items":[{"kind":"Pod","metadata":{"name":"a","uid":"1"}}]}`
	var s store.Store[map[string]any]
	if err := s.Run(t.Context(), kubestream.Pipeline(replay.New[map[string]any](strings.NewReader(list)))); err != nil {
		t.Fatal(err)
	}
	for size, want := range map[int]error{1: nil, 2: store.ErrEnded} {
		if _, err := s.Until(t.Context(), func(now *store.Snapshot[map[string]any]) bool { return now.Len() == size }); !errors.Is(err, want) {
			t.Errorf("the wait for %d objects gave %v, want %v", size, err, want)
		}
	}
}

func TestStartGivesASyncedStoreOrTheReason(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		pods := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{}))
		must.Get(server.Put(readyPodIn("prod", "a", "10.0.0.1")))
		s := must.Get(store.Start(ctx, pods))
		if now := s.Snapshot(); now.Len() != 1 || !now.Health().OK() {
			t.Errorf("the store has %d pods and the health %v", now.Len(), now.Health())
		}
		must.Get(server.Put(readyPodIn("prod", "b", "10.0.0.2")))
		must.Get(s.Until(ctx, func(now *store.Snapshot[pod.Summary]) bool { return now.Len() == 2 }))

		server.Down()
		if _, err := store.Start(ctx, pods); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "stale") {
			t.Errorf("without a server: %v", err)
		}
	})
}

func TestHealthKeepsItsReasonInJSON(t *testing.T) {
	text := must.Get(json.Marshal([]stream.Health{{Synced: true, Err: errors.New("refused")}, {Synced: true}}))
	var back []stream.Health
	if err := json.Unmarshal(text, &back); err != nil || back[0].Err == nil || back[0].Err.Error() != "refused" || !back[1].OK() {
		t.Errorf("%s came back as %v: %v", text, back, err)
	}
}

func TestTheProbeFailsWhenTheReaderIsStuckAndTheServerIsGone(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		s := kubestream.ReadyPods(t.Context(), server.Config(), kube.Query{})
		defer s.Close()
		<-s.Events()
		must.Get(server.Put(readyPodIn("prod", "web-0", "10.0.0.1"))) // which the reader never takes
		time.Sleep(time.Second)
		server.Down()
		for _, want := range []int{http.StatusOK, http.StatusServiceUnavailable} {
			time.Sleep(6 * time.Minute)
			answer := httptest.NewRecorder()
			if probe.Ready(10*time.Minute, s.Stats).ServeHTTP(answer, nil); answer.Code != want {
				t.Errorf("after %v the probe says %q", s.Stats().HeldUpFor, answer.Body)
			}
		}
	})
}

func TestAnAuditAfterDistinctIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := new(memory.Collection[int]).Backend(nil)
		coarse := stream.Distinct(kubestream.Pipeline(b), func(a, b int) bool { return a/10 == b/10 })
		if err := endOf(audit.Periodic(coarse, b, time.Minute, audit.Options[int]{}).Start(t.Context())); err == nil || !strings.Contains(err.Error(), "audit first") {
			t.Errorf("got %v", err)
		}
	})
}

func TestANilArgumentPanicsAtTheCall(t *testing.T) {
	p := kubestream.Pipeline(new(memory.Collection[int]).Backend(nil))
	in := derive.From(p)
	for name, call := range map[string]func(){
		"kubestream.Pipeline": func() { kubestream.Pipeline[int](nil) },
		"dedup.ByState":       func() { dedup.ByState[int](nil) },
		"Pipeline.Start":      func() { stream.Pipeline[int](nil).Start(t.Context()) },
		"Pipeline.Each":       func() { _ = p.Each(t.Context(), nil) },
		"stream.Filter":       func() { stream.Filter(p, nil) },
		"stream.Map":          func() { stream.Map[int, int](p, nil) },
		"stream.Distinct":     func() { stream.Distinct(p, nil) },
		"stream.Observe":      func() { stream.Observe(p, nil) },
		"stream.Coalesce":     func() { stream.Coalesce[int](nil, stream.CoalesceOptions{}) },
		"stream.Linger":       func() { stream.Linger[int](nil, 0) },
		"stream.Merge":        func() { stream.Merge(map[string]stream.Pipeline[int]{"a": nil}) },
		"stream.MergeEach":    func() { stream.MergeEach[int, int](p, nil) },
		"store.Start":         func() { _, _ = store.Start[int](t.Context(), nil) },
		"queue.New":           func() { queue.New("q", nil) },
		"queue.Keys":          func() { queue.Keys[int](nil) },
		"queue.KeysOf":        func() { queue.KeysOf(p, nil) },
		"probe.Ready":         func() { probe.Ready(time.Minute, nil) },
		"derive.From":         func() { derive.From[int](nil) },
		"derive.OnDemand":     func() { derive.OnDemand[int](nil) },
		"derive.NewIndex":     func() { derive.NewIndex[int, int](in, nil) },
		"derive.Map":          func() { derive.Map[int, int](in, nil) },
		"derive.FlatMap":      func() { derive.FlatMap[int, int](in, nil) },
		"derive.Group":        func() { derive.Group[int, int](nil, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if got := recover(); got != name+": an argument is nil" {
					t.Errorf("got %v", got)
				}
			}()
			call()
		})
	}
}
