package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
	"github.com/kubestream/kubestream/test/rig/must"
)

// Each test here is a composition of correct stages that once crashed, gave a wrong view or leaked.

func readyPodIn(namespace, name, ip string) *corev1.Pod {
	p := readyPod(name, ip)
	p.Namespace = namespace
	return p
}

func eventsDuring[T any](s *stream.Stream[T], d time.Duration) (got []stream.Event[T]) {
	for timeout := time.After(d); ; {
		select {
		case ev, open := <-s.Events():
			if !open {
				return got
			}
			got = append(got, ev)
		case <-timeout:
			return got
		}
	}
}

func TestMapAfterFilterSurvivesAnEviction(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		p := readyPodIn("prod", "web-0", "10.0.0.1")
		must.Get(server.Put(p))
		pods := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{Namespace: "prod"}))
		peers := stream.Filter(pods, pod.IsAddressable)
		addresses := stream.Map(peers, func(p pod.Summary) netip.Addr { return p.IPs[0] })
		s := addresses.Start(t.Context())
		defer s.Close()
		eventsDuring(s, time.Second)
		p.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"}
		must.Get(server.Put(p))
		if got := fmt.Sprint(eventsDuring(s, time.Second)); got != "[deleted prod/web-0 (filtered)]" {
			t.Error(got)
		}
	})
}

func TestKeysOfAfterFilterWakesTheFormerOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[[]string] // the owners
		pods.Put("", "web-0", []string{"web"})
		owned := stream.Filter(kubestream.Pipeline(pods.Backend(nil)), func(o []string) bool { return len(o) > 0 })
		var runs atomic.Int64
		q := queue.New("q", func(context.Context, stream.Key) error { runs.Add(1); return nil })
		go func() {
			_ = q.Run(t.Context(), queue.KeysOf(owned, func(_ stream.Key, o []string) []stream.Key {
				return []stream.Key{{Name: o[0]}}
			}))
		}()
		time.Sleep(time.Second)
		pods.Put("", "web-0", nil)
		time.Sleep(time.Second)
		if runs.Load() != 2 {
			t.Errorf("%d runs, want 2", runs.Load())
		}
	})
}

func TestDistinctAfterAnAuditAndAFilterWithdrawsAnUnreadyPod(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		p := readyPodIn("prod", "web-0", "10.0.0.1")
		must.Get(server.Put(p))
		all := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{}), kubestream.Options[pod.Summary]{AuditInterval: time.Minute})
		s := stream.Distinct(pod.Ready(all), func(a, b pod.Summary) bool { return slices.Equal(a.IPs, b.IPs) }).Start(t.Context())
		defer s.Close()
		eventsDuring(s, time.Second)
		p.Status.Conditions[0].Status = corev1.ConditionFalse
		must.Get(server.Put(p))
		if got := fmt.Sprint(eventsDuring(s, time.Hour)); got != "[deleted prod/web-0 (filtered)]" {
			t.Errorf("in the hour after the pod went unready: %s", got)
		}
	})
}

func TestAuditOfASubscriberRepairs(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		must.Get(server.Put(readyPodIn("prod", "a", "10.0.0.1")))
		b := kubestream.Pods(server.Config(), kube.Query{})
		var shared stream.Broadcast[pod.Summary]
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { _ = shared.Run(ctx, kubestream.Pipeline(b)) }()
		var mismatches atomic.Int64
		s := audit.Periodic(shared.Subscribe(), b, time.Minute, audit.Options[pod.Summary]{Report: func(r audit.Report) {
			if r.Verdict == audit.Mismatch {
				mismatches.Add(1)
			}
		}}).Start(ctx)
		defer s.Close()
		eventsDuring(s, time.Second)
		lift := server.Inject(kubetest.Fault{Effect: kubetest.Drop})
		must.Get(server.Delete(readyPodIn("prod", "a", "")))
		lift()
		must.Get(server.Put(readyPodIn("prod", "b", "10.0.0.2")))
		got := eventsDuring(s, time.Hour)
		if !strings.Contains(fmt.Sprint(got), "deleted") {
			t.Errorf("%d mismatches found in an hour; events %v; healthy=%v", mismatches.Load(), got, s.Stats().Health.OK())
		}
	})
}

func TestASubscribersStatsCountReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c memory.Collection[int]
		var shared stream.Broadcast[int]
		go func() { _ = shared.Run(t.Context(), kubestream.Pipeline(c.Backend(nil))) }()
		s := shared.Subscribe().Start(t.Context())
		defer s.Close()
		eventsDuring(s, time.Second)
		c.Fail(errors.New("down"))
		c.Put("", "a", 1)
		c.Compact()
		eventsDuring(s, time.Minute)
		c.Fail(nil)
		eventsDuring(s, time.Minute)
		if st := s.Stats(); st.Reconnects == 0 || st.Relists == 0 {
			t.Errorf("stale=%d synced=%d, but reconnects=%d relists=%d", st.Stale, st.Synced, st.Reconnects, st.Relists)
		}
	})
}

func TestACheckpointInsideAMergeInputReadsItsOwnFile(t *testing.T) {
	path := checkpoint.File(filepath.Join(t.TempDir(), "east"))
	synctest.Test(t, func(t *testing.T) {
		var c memory.Collection[int]
		c.Put("", "a", 1)
		for run := range 2 {
			saved := checkpoint.New(path, checkpoint.Options[int]{})
			p := kubestream.Pipeline(c.Backend(nil), kubestream.Options[int]{Checkpoint: saved})
			east := func(ctx context.Context, out chan<- stream.Event[int]) error {
				return saved.Run(ctx, p, func(ev stream.Event[int]) error { return stream.Send(ctx, out, ev) })
			}
			s := stream.Merge(map[string]stream.Pipeline[int]{"east": east}).Start(t.Context())
			eventsDuring(s, time.Minute)
			if s.Err() != nil {
				t.Errorf("run %d: %v", run+1, s.Err())
			}
			s.Close()
		}
	})
}

func runCheckpoint[T any](t *testing.T, saved *checkpoint.Checkpoint[T], p stream.Pipeline[T]) (*stream.View[T], error) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	view := new(stream.View[T])
	return view, saved.Run(ctx, p, func(ev stream.Event[T]) error {
		view.Apply(ev)
		return nil
	})
}

func TestASameTypeMapUnderACheckpointIsRight(t *testing.T) {
	path := checkpoint.File(filepath.Join(t.TempDir(), "f"))
	synctest.Test(t, func(t *testing.T) {
		var c memory.Collection[int]
		c.Put("", "a", 1)
		for run := range 3 {
			saved := checkpoint.New(path, checkpoint.Options[int]{})
			p := stream.Map(kubestream.Pipeline(c.Backend(nil), kubestream.Options[int]{Checkpoint: saved}), func(n int) int { return n * 10 })
			view, err := runCheckpoint(t, saved, p)
			if a, _ := view.Get(stream.Key{Name: "a"}); a != 10 {
				t.Errorf("run %d: a=%d, want 10; it ended with %v", run+1, a, err)
			}
		}
	})
}

func TestATypedCheckpointOfAnotherNamespaceGivesThatNamespace(t *testing.T) {
	path := checkpoint.File(filepath.Join(t.TempDir(), "f"))
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		must.Get(server.Put(readyPodIn("prod", "p", "10.0.0.1")))
		must.Get(server.Put(readyPodIn("staging", "s", "10.0.0.2")))
		client := must.Get(corev1client.NewForConfig(server.Config()))
		for _, ns := range []string{"prod", "staging"} {
			saved := checkpoint.New(path, checkpoint.Options[*corev1.Pod]{Label: "my-cluster"})
			b := kube.Typed[*corev1.Pod](client.Pods(ns), kube.Query{})
			view, err := runCheckpoint(t, saved, kubestream.Pipeline(b, kubestream.Options[*corev1.Pod]{Checkpoint: saved}))
			if _, has := view.Get(stream.Key{Namespace: ns, Name: ns[:1]}); !has || view.Len() != 1 {
				t.Errorf("watching %s gave %d objects, and ended with %v", ns, view.Len(), err)
			}
		}
	})
}

func TestATrackedInputOfMergeEachRecoversFromA403(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var memberList, tenant memory.Collection[int]
		tenant.Put("", "a", 1)
		s := stream.MergeEach(kubestream.Pipeline(memberList.Backend(nil)), func(stream.Key) stream.Pipeline[int] {
			return new(store.Store[int]).Track(kubestream.Pipeline(tenant.Backend(nil)))
		}).Start(t.Context())
		defer s.Close()
		eventsDuring(s, time.Second)
		tenant.Fail(&source.Error{Class: source.Refused, Err: errors.New("403: the role binding is a moment late")})
		memberList.Put("", "tenant", 0)
		eventsDuring(s, 100*time.Millisecond)
		tenant.Fail(nil)
		eventsDuring(s, time.Hour)
		if h := s.Stats().Health; !h.OK() {
			t.Errorf("an hour later: %v", h.Err)
		}
	})
}

type wrappedBackend[T any] struct{ source.Backend[T] }

func TestAWrappedBackendLeavesNoConnection(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, server *simulation) {
		cfg := server.Config()
		open := countConnections(cfg)
		for range 5 {
			s := kubestream.Pipeline[pod.Summary](wrappedBackend[pod.Summary]{kubestream.Pods(cfg, kube.Query{})}).Start(t.Context())
			eventsDuring(s, time.Second)
			s.Close()
		}
		time.Sleep(time.Hour)
		if open.Load() != 0 {
			t.Errorf("%d connections are open an hour after 5 streams were closed", open.Load())
		}
	})
}

func TestAWrongTypeEndsTheStreamInJSONToo(t *testing.T) {
	for _, jsonOnly := range []bool{false, true} {
		simulate(t, kubetest.Options{JSONOnly: jsonOnly}, func(t *testing.T, server *simulation) {
			must.Get(server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "c"}}))
			s := kubestream.Watch[*corev1.Pod](t.Context(), server.Config(), kube.Resource{Version: "v1", Name: "configmaps"}, kube.Query{})
			defer s.Close()
			got := eventsDuring(s, time.Minute)
			if s.Err() == nil {
				t.Errorf("JSON=%v: the stream goes on, after %v", jsonOnly, got)
			}
		})
	}
}

func TestFilterKeepsDeletesFirstForAnyValidInput(t *testing.T) {
	type E = stream.Event[int]
	k := func(n string) stream.Key { return stream.Key{Name: n} }
	ok := stream.Health{Synced: true}
	in := stream.Pipeline[int](func(ctx context.Context, out chan<- E) error {
		for _, ev := range []E{
			{Type: stream.Added, Key: k("a"), Object: 1, Continues: true}, {Type: stream.Added, Key: k("b"), Object: 1, Continues: true},
			{Type: stream.Synced, Cause: stream.Listed, Health: ok},
			{Type: stream.Modified, Key: k("b"), Old: 1, Object: 2, Continues: true}, {Type: stream.Modified, Key: k("a"), Old: 1, Object: 0, Continues: true},
			{Type: stream.Progress, Health: ok},
		} {
			if err := stream.Send(ctx, out, ev); err != nil {
				return err
			}
		}
		return nil
	})
	none := func(E) error { return nil }
	if err := sourcetest.Check(in).Each(t.Context(), none); err != nil {
		t.Fatal("the input is not valid:", err)
	}
	if err := sourcetest.Check(stream.Filter(in, func(n int) bool { return n > 0 })).Each(t.Context(), none); err != nil {
		t.Error(err)
	}
}

func TestSummarizeReturnsItsOwnPorts(t *testing.T) {
	mk := func() *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 80}}}}}}
	}
	a, b := pod.Summarize(mk()), pod.Summarize(mk())
	if a.Ports[0].Number = 8080; b.Ports[0].Number != 80 {
		t.Errorf("changing one result of Summarize changed another pod's port to %d", b.Ports[0].Number)
	}
}
