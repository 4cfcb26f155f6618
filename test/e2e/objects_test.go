package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestAPodThatComesAndGoesBehindAPausedReaderIsPaired(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		s.put("brief")
		synctest.Wait()
		s.Down()
		s.remove("brief")
		s.Compact()
		must.OK(t, s.Up())
		time.Sleep(time.Minute)
		equal(t, "events", spell(r.during(time.Minute)), "added brief, stale, deleted brief (missed), synced (listed)")
	})
}

func TestAPodRecreatedWithEqualContentIsDeletedAndAdded(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		s.put("c")
		s.remove("c")
		s.put("c")
		events := r.expect("added c, deleted c (removed), added c")
		equal(t, "the UID that is deleted", events[1].UID, events[0].UID)
		equal(t, "the UID is new", events[2].UID != events[0].UID, true)
	})
}

func TestAFinalStateThatFailsTheFilterIsWithdrawnOnlyIfAnnounced(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		r := s.synced()
		fail := func(name string) {
			failed := readyPod(name, "10.0.0.9")
			failed.Status.Phase = "Failed"
			must.Get(s.Put(failed))
		}
		// Only the delete shows the last state of a.
		lift := s.Inject(kubetest.Fault{Effect: kubetest.Drop, Scope: kubetest.OpenRequests})
		fail("a")
		lift()
		fail("b")
		fail("never")
		s.remove("a")
		s.remove("b")
		s.remove("never")
		events := r.expect("deleted b (filtered), deleted a (removed)")
		equal(t, "the announced address", events[1].Object.IPs[0].String(), "10.0.0.1")
		equal(t, "the final phase, which has passed the filter", events[1].Final.Phase, "Running")
		r.quietFor(time.Minute)
	})
}

func TestAnObjectWithAFieldOfTheWrongTypeIsSkipped(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("a", "c")
		must.Get(s.PutCorrupt(readyPod("b", "10.0.0.1"), "status.phase"))
		core, logs := observer.New(zap.WarnLevel)
		r := s.follow(podOptions{Logger: zap.New(core)})
		errorMentions(t, r.expect("added a, added c, skipped b, synced (listed)")[2].Err, "phase")
		equal(t, "the key in the warning", fmt.Sprint(logs.All()[0].ContextMap()["key"]), "default/b")

		version := must.Get(s.PutCorrupt(readyPod("a", "10.0.0.2"), "status.phase"))
		equal(t, "the cursor", r.expect("skipped a")[0].Cursor, version)
		s.Disconnect()
		r.expect("stale, synced (resumed)")
		r.quietFor(90 * time.Second)

		s.Expire()
		s.Disconnect()
		r.expect("stale, skipped a, skipped b, synced (listed)")
		s.put("b")
		s.remove("a")
		events := r.expect("added b, unskipped b, progress, deleted a (removed), unskipped a, progress")
		equal(t, "the last good address", events[3].Object.IPs[0].String(), "10.0.0.1")
	})
}

func TestOneNameInTwoNamespacesIsTwoKeys(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		other := readyPod("a", "10.0.0.2")
		other.Namespace = "other"
		must.Get(s.Put(other))
		s.put("a")
		r := read(t, kubestream.ReadyPods(t.Context(), s.cfg, kube.Query{}))
		r.expect("added a, added a, synced (listed)")
		s.remove("a")
		equal(t, "the key", r.expect("deleted a (removed)")[0].Key, stream.Key{Namespace: "default", Name: "a"})
		equal(t, "what is left", fmt.Sprint(r.view[stream.Key{Namespace: "other", Name: "a"}].IPs), "[10.0.0.2]")
	})
}

func TestAnUnseenChangeStillMovesTheCursor(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("a")
		r := read(t, kubestream.Pipeline(kubestream.Pods(s.cfg, kube.Query{})).Start(t.Context(), stream.Options{Progress: true}))
		r.expect("added a, synced (listed)")
		version := s.move("a", "10.0.0.1")
		equal(t, "the cursor after an equal state", r.expect("progress")[0].Cursor, version)
		s.Expire()
		equal(t, "the cursor after a bookmark", r.expect("progress")[0].Cursor, s.Version())
		r.quietFor(10 * time.Minute)
		equal(t, "a renewal met the expiry", slices.ContainsFunc(s.Requests()[2:], isList), false)
	})
}

func TestShardsDivideThePodsBetweenThem(t *testing.T) {
	const pods, shards = 200, 4
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		for i := range pods {
			s.put(fmt.Sprint("p", i))
		}
		owners := map[stream.Key]int{}
		for i := range shards {
			r := read(t, kubestream.ReadyPods(t.Context(), s.cfg, kube.Query{Shard: kube.Shard{Index: i, Count: shards}}))
			if r.during(time.Second); len(r.view) < pods/shards/2 {
				t.Errorf("shard %d has only %d pods", i, len(r.view))
			}
			for key := range r.view {
				owners[key]++
				equal(t, "shards that hold "+key.Name, owners[key], 1)
			}
		}
		equal(t, "pods", len(owners), pods)
	})
}

func TestAProjectionThatTrimsItsArgumentDoesNotSpoilTheNextVersion(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		p := readyPod("a", "10.0.0.1")
		p.Spec.Containers[0].Image = strings.Repeat("long", 100) // a small spec is never reused
		must.Get(s.Put(p))
		trimmed := source.Project(kube.HTTP[*corev1.Pod](s.cfg, podResource, kube.Query{}), func(p *corev1.Pod) *corev1.Pod {
			p.Labels, p.Spec = map[string]string{"node": p.Spec.NodeName}, corev1.PodSpec{}
			return p
		})
		r := read(t, kubestream.Pipeline(trimmed).Start(t.Context()))
		r.expect("added a, synced (listed)")
		p.Status.PodIP = "10.0.0.2"
		must.Get(s.Put(p))
		equal(t, "the node", r.expect("modified a")[0].Object.Labels["node"], "n1")
	})
}

func TestTheCursorDoesNotMoveBackWithAChangeThatHasAnOldVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clientset, events := fake.NewClientset(), watch.NewFake()
		clientset.PrependWatchReactor("pods", k8stesting.DefaultWatchReactor(events, nil))
		r := read(t, kubestream.Pipeline(kube.Typed[*corev1.Pod](clientset.CoreV1().Pods("default"), kube.Query{})).Start(t.Context()))
		r.expect("synced (listed)")
		for _, version := range []string{"90", "80"} {
			p := readyPod("p"+version, "10.0.0.1")
			p.ResourceVersion = version
			events.Add(p)
			equal(t, "the cursor", r.expect("added " + p.Name)[0].Cursor, "90")
		}
	})
}
