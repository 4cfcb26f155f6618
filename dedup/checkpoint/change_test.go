package checkpoint_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/test/rig/must"
)

// In these tests the program changes between two runs, and nobody tells the checkpoint.

func webPod(namespace, name string, ready bool) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.Unix(1_700_000_000, 0)},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.1", PodIPs: []corev1.PodIP{{IP: "10.0.0.1"}}},
	}
	if ready {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return p
}

var podResource = kube.ResourceOf(&corev1.Pod{})

// withPods runs a test in a bubble, with a cluster that has these pods.
func withPods(t *testing.T, test func(*testing.T, *kubetest.Server), pods ...*corev1.Pod) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, kubetest.Options{InMemory: true})
		for _, p := range pods {
			must.Get(cluster.Put(p))
		}
		test(t, cluster)
	})
}

func TestAnotherFilterGetsItsOwnViewWithoutAList(t *testing.T) {
	withPods(t, func(t *testing.T, cluster *kubetest.Server) {
		keep := pod.IsReady[pod.Summary]
		p := changesOnly(through(kubestream.Pods(cluster.Config(), kube.Query{}), func(in stream.Pipeline[pod.Summary]) stream.Pipeline[pod.Summary] {
			return stream.Filter(in, keep)
		}))
		p.expect(t, "added prod/ready +", "synced (listed)")
		keep = func(pod.Summary) bool { return true }
		p.expect(t, "added prod/unready +", "progress", "synced (resumed)")
		keep = func(s pod.Summary) bool { return !s.Ready }
		p.expect(t, "deleted prod/ready (filtered) +", "progress", "synced (resumed)")
	}, webPod("prod", "ready", true), webPod("prod", "unready", false))
}

func TestAnotherNamespaceIsListedEvenBehindAWrapper(t *testing.T) {
	type backend = source.Backend[pod.Summary]
	for _, wrap := range []func(backend) backend{
		func(b backend) backend { return b },
		func(b backend) backend { return struct{ backend }{b} },
	} {
		withPods(t, func(t *testing.T, cluster *kubetest.Server) {
			p := changesOnly(from(wrap(kubestream.Pods(cluster.Config(), kube.Query{Namespace: "prod"}))))
			p.prime(t)
			p.recipe = from(wrap(kubestream.Pods(cluster.Config(), kube.Query{Namespace: "dev"})))
			p.expect(t, "deleted prod/a (missed) +", "added dev/b +", "synced (listed)")
		}, webPod("prod", "a", true), webPod("dev", "b", true))
	}
}

func TestAnotherRuleGivesItsOwnVerdicts(t *testing.T) {
	withPods(t, func(t *testing.T, cluster *kubetest.Server) {
		judgedBy := func(condition string) recipe[readiness.Verdict] {
			return from(kubestream.Readiness(cluster.Config(), podResource, kube.Query{}, readiness.Condition(condition, "True")))
		}
		p := changesOnly(judgedBy("Ready"))
		p.prime(t)
		p.recipe = judgedBy("Migrated")
		if p.expect(t, "modified prod/a +", "synced (listed)"); p.events[0].Object.State == readiness.Ready {
			t.Errorf("the pod has no Migrated condition, but its verdict is %q", p.events[0].Object)
		}
	}, webPod("prod", "a", true))
}

func TestManagedFieldsThatAreWantedNowAreListed(t *testing.T) {
	managed := webPod("prod", "a", true)
	managed.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "helm"}}
	withPods(t, func(t *testing.T, cluster *kubetest.Server) {
		p := changesOnly(from(kube.HTTP[*corev1.Pod](cluster.Config(), podResource, kube.Query{OmitManagedFields: true})))
		p.prime(t)
		p.recipe = from(kube.HTTP[*corev1.Pod](cluster.Config(), podResource, kube.Query{}))
		if p.expect(t, "modified prod/a +", "synced (listed)"); len(p.events[0].Object.ManagedFields) != 1 {
			t.Errorf("the pod has %d of 1 managed fields", len(p.events[0].Object.ManagedFields))
		}
	}, managed)
}

func TestASingleStreamCanBecomeAMergeAndBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("a")
		p := changesOnly(from(s))
		p.prime(t)
		p.recipe = merged(map[string]source.Backend[int]{"east": s})
		p.expect(t, "deleted a (missed) +", "added east:a +", "synced east: (listed)")
		p.recipe = from(s)
		p.expect(t, "deleted east:a (detached) +", "added a +", "progress east: (detached) +", "synced (listed)")
	})
}

func TestWhatASourceWithoutTheCheckpointSaysIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer[string]()
		s.Put("", "password", "hunter2")
		p := changesOnly(func(*checkpoint.Checkpoint[int]) stream.Pipeline[int] {
			return stream.Map(kubestream.Pipeline(s), func(text string) int { return len(text) })
		})
		p.prime(t)
		if p.expect(t, "synced (listed)"); bytes.Contains(p.storage.(*shelf).data, []byte("hunter2")) {
			t.Error("the checkpoint has a state that never reached it")
		}
	})
}

// A source that lists has never announced such an object, so the checkpoint has to follow it to the end of its skip.
func TestAnObjectThatIsUndecodableInTheListOfARestartKeepsItsSavedState(t *testing.T) {
	web, reborn := webPod("prod", "web", true), webPod("prod", "web", true)
	reborn.UID = "another"
	for want, later := range map[string]func(*kubetest.Server){
		"[deleted prod/web (missed)]": func(s *kubetest.Server) { must.Get(s.Delete(web)) },
		"[modified prod/web]":         func(s *kubetest.Server) { must.Get(s.Put(webPod("prod", "web", false))) },
		"[]":                          func(s *kubetest.Server) { must.Get(s.Put(web)) },
		"[deleted prod/web (replaced) added prod/web]": func(s *kubetest.Server) { must.Get(s.Delete(web)); must.Get(s.Put(reborn)); s.Expire() },
	} {
		withPods(t, func(t *testing.T, cluster *kubetest.Server) {
			p := changesOnly(from(source.Project(kubestream.Pods(cluster.Config(), kube.Query{}), func(s pod.Summary) bool { return s.Ready })))
			p.prime(t)
			must.Get(cluster.PutCorrupt(web, "status.phase"))
			p.expect(t, "skipped prod/web +", "synced (listed)")
			time.AfterFunc(time.Minute, func() { later(cluster) })
			p.prime(t)
			var changes []string
			for _, ev := range p.events {
				if ev.Type.IsChange() {
					changes = append(changes, ev.String())
				}
			}
			// A watch shows a recreation as two steps.
			if got := fmt.Sprint(changes); got != want && got != strings.Replace(want, "replaced", "missed", 1) {
				t.Errorf("got %s, want %s", got, want)
			}
		}, web)
	}
}

func nested(depth int, value any) any {
	for range depth {
		value = []any{value}
	}
	return value
}

// The API server allows 10,000 levels. A file that wrapped the state in more of them could not be loaded.
func TestTheDeepestObjectIsLoadedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer[*unstructured.Unstructured]()
		s.Put("", "deep", &unstructured.Unstructured{Object: map[string]any{"kind": "Widget", "spec": nested(9_999, "x")}})
		p := changesOnly(from(s))
		p.prime(t)
		p.expect(t, "synced (resumed)")
		s.Put("", "other", &unstructured.Unstructured{Object: map[string]any{"spec": "it has no kind"}})
		p.expect(t, "added other", "synced (resumed)")
		s.Delete("", "other")
		s.Compact()
		p.expect(t, "stale", "deleted other (missed) +", "synced (listed)")
	})
}
