package checkpoint_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func whileDown(s *server[int]) {
	s.Put("", "changed", 10)
	s.Delete("", "gone")
	s.Delete("", "reborn")
	s.Put("", "reborn", 3)
	s.Put("", "new", 5)
}

func TestResume(t *testing.T) {
	var (
		replay     = []string{"added changed +", "added gone +", "added reborn +", "added same +", "progress"}
		history    = []string{"modified changed", "deleted gone (removed)", "deleted reborn (removed)", "added reborn", "added new", "synced (resumed)"}
		difference = []string{"deleted gone (missed) +", "deleted reborn (replaced) +", "modified changed +", "added new +", "added reborn +", "synced (listed)"}
	)
	for name, tc := range map[string]struct {
		changesOnly, expired bool
		want                 []string
	}{
		"changes only, from the cursor":   {true, false, history},
		"changes only, after it expired":  {true, true, slices.Concat([]string{"stale"}, difference)},
		"with a replay, from the cursor":  {false, false, slices.Concat(replay, history)},
		"with a replay, after it expired": {false, true, slices.Concat([]string{"stale"}, replay, difference)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := numbers("changed", "gone", "reborn", "same")
				p := changesOnly(from(s))
				p.opts.ChangesOnly = tc.changesOnly
				p.expect(t, "added changed +", "added gone +", "added reborn +", "added same +", "synced (listed)")
				whileDown(s)
				if tc.expired {
					s.Compact()
				}
				p.expect(t, tc.want...)
				if listedAgain := s.lists.Load() > 1; listedAgain != tc.expired {
					t.Errorf("there were %d lists", s.lists.Load())
				}
				if !tc.changesOnly {
					p.expect(t, "added changed +", "added new +", "added reborn +", "added same +", "progress", "synced (resumed)")
					return
				}
				p.expect(t, "synced (resumed)")
			})
		})
	}
}

// A resume opens a watch and a probe. The server refuses both, and either refusal may arrive first.
func TestAnExpiredCursorIsStaleWhicheverWatchIsRefusedFirst(t *testing.T) {
	isProbe := func(r kubetest.Request) bool { return r.Query.Get("timeoutSeconds") == "1" }
	for name, slow := range map[string]func(kubetest.Request) bool{
		"the probe is slow": isProbe,
		"the watch is slow": func(r kubetest.Request) bool { return !isProbe(r) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newCluster(t, kubetest.Options{InMemory: true})
				must.Get(cluster.Put(configMap("prod", "a", "1")))
				p := changesOnly(from(settings(cluster.Config(), "prod")))
				p.prime(t)
				cluster.Expire()
				// The link is slow enough to leave pauses between bytes, which a probe needs in order to start.
				cluster.Inject(kubetest.Fault{Effect: kubetest.Slow, BytesPerSecond: 2, Scope: kubetest.NewRequests, Verb: kubetest.Watch, Match: slow, Times: 1})
				p.expect(t, "stale", "synced (listed)")
			})
		})
	}
}

func TestAnEmptyViewResumesToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &program[int]{storage: new(shelf), recipe: from(numbers())}
		p.expect(t, "synced (listed)")
		p.expect(t, "synced (resumed)")
	})
}

func TestAFilteredViewResumes(t *testing.T) {
	for name, want := range map[string][]string{
		"valid":   {"added hidden", "deleted shown (filtered)", "synced (resumed)"},
		"expired": {"stale", "deleted shown (filtered) +", "added hidden +", "synced (listed)"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := numbers("hidden", "never", "shown")
				p := changesOnly(func(c *checkpoint.Checkpoint[int]) stream.Pipeline[int] {
					return stream.Filter(from(s)(c), func(n int) bool { return n >= 3 })
				})
				p.expect(t, "added shown +", "synced (listed)")
				s.Put("", "hidden", 3)
				s.Put("", "shown", 0)
				s.Delete("", "never")
				if name == "expired" {
					s.Compact()
				}
				p.expect(t, want...)
			})
		})
	}
}

func TestACoalescedViewResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbers("changed", "gone", "reborn", "same")
		p := changesOnly(func(c *checkpoint.Checkpoint[int]) stream.Pipeline[int] {
			return stream.Coalesce(from(s)(c), stream.CoalesceOptions{Debounce: time.Second})
		})
		p.prime(t)
		whileDown(s)
		p.prime(t)
		// How the events are batched depends on timing. Their sum does not.
		var changes []string
		for _, ev := range p.events {
			if ev.Type.IsChange() {
				changes = append(changes, fmt.Sprint(ev.Type, " ", ev.Key))
			}
		}
		slices.Sort(changes)
		if want := []string{"added new", "added reborn", "deleted gone", "deleted reborn", "modified changed"}; !slices.Equal(changes, want) {
			t.Errorf("got %q, want %q", changes, want)
		}
		p.expect(t, "synced (resumed)")
	})
}

// after makes a server unreachable for a while, which puts its events last.
func after(s *server[int], d time.Duration) {
	s.Fail(errLost)
	time.AfterFunc(d, func() { s.Fail(nil) })
}

func TestEachInputOfAMergeResumesFromItsOwnCursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west := numbers("a", "b"), numbers("a")
		p := changesOnly(merged(map[string]source.Backend[int]{"east": east, "west": west}))
		p.prime(t)
		east.Delete("", "b")
		west.Delete("", "a")
		west.Compact()
		got := must.Get(p.run(t))
		for origin, want := range map[string][]string{
			"east": {"deleted east:b (removed)", "synced east: (resumed)"},
			"west": {"stale west:", "deleted west:a (missed) +", "synced west: (listed)"},
		} {
			if own := slices.DeleteFunc(slices.Clone(got), func(line string) bool { return !strings.Contains(line, origin) }); !slices.Equal(own, want) {
				t.Errorf("got %q, want %q", own, want)
			}
		}
		if east.lists.Load() != 1 {
			t.Errorf("east was listed %d times", east.lists.Load())
		}
	})
}

func TestAnInputThatIsNoLongerMergedIsWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east := numbers("a")
		p := changesOnly(merged(map[string]source.Backend[int]{"east": east, "west": numbers("a")}))
		p.prime(t)
		p.recipe = merged(map[string]source.Backend[int]{"east": east})
		p.expect(t, "deleted west:a (detached) +", "progress west: (detached) +", "synced east: (resumed)")
		p.expect(t, "synced east: (resumed)")
	})
}

func TestAnInputThatIsDownKeepsItsSavedViewAndTheOthersAreSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, west := numbers("a"), numbers("a")
		p := changesOnly(merged(map[string]source.Backend[int]{"east": east, "west": west}))
		p.prime(t)
		east.Delete("", "a")
		west.Delete("", "a")
		west.Fail(errLost)
		p.prime(t)
		west.Fail(nil)
		got := must.Get(p.run(t))
		slices.Sort(got)
		if want := []string{"deleted west:a (removed)", "synced east: (resumed)", "synced west: (resumed)"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAnInputThatNeverSyncsHoldsUpNeitherTheOthersNorAWithdrawal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, broken := numbers("a"), numbers()
		broken.Fail(errLost)
		p := changesOnly(merged(map[string]source.Backend[int]{"east": east, "west": numbers("a"), "broken": broken}))
		p.prime(t)
		east.Delete("", "a")
		p.recipe = merged(map[string]source.Backend[int]{"east": east, "broken": broken})
		for _, want := range [][]string{{"deleted east:a (removed)", "deleted west:a (detached) +"}, nil} {
			got := slices.DeleteFunc(must.Get(p.run(t)), func(line string) bool { return !strings.Contains(line, ":a") })
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		wantLists(t, east, 1)
	})
}

func TestAnInputThatLeavesBeforeItHasResumedIsWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memberList, east := numbers("east"), numbers("a")
		p := changesOnly(func(c *checkpoint.Checkpoint[int]) stream.Pipeline[int] {
			return stream.MergeEach(kubestream.Pipeline(memberList), func(key stream.Key) stream.Pipeline[int] {
				if key.Name == "silent" {
					return eventtest.Script[int](nil) // keeps the whole unsynced
				}
				return from(east)(c)
			})
		})
		p.prime(t)
		p.expect(t, "synced (listed)", "synced east: (resumed)")

		memberList.Put("", "silent", 0)
		after(east, 2*time.Minute)
		time.AfterFunc(time.Minute, func() { memberList.Delete("", "east") })
		time.AfterFunc(3*time.Minute, func() { memberList.Put("", "east", 0) })
		p.expect(t, "synced (listed)", "stale east:", "deleted east:a (detached) +", "progress east: (detached)", "added east:a +", "synced east: (listed)")
	})
}

func TestAServerThatWentBackInTimeIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, kubetest.Options{InMemory: true})
		backup := must.Get(cluster.Put(configMap("prod", "a", "1")))
		must.Get(cluster.Put(configMap("prod", "b", "1")))
		p := changesOnly(from(settings(cluster.Config(), "prod")))
		p.prime(t)
		if err := cluster.Rewind(backup); err != nil {
			t.Fatal(err)
		}
		checker := p.checkerAfter(t)
		p.crashAt = "deleted prod/b (missed)"
		p.expect(t, "stale", "deleted prod/b (missed) +", "synced (reset)")
		p.crashAt, p.checker = "", checker
		p.expect(t, "deleted prod/b (missed) +", "progress", "synced (reset)")
	})
}

func TestARestoredObjectThatIsUndecodableKeepsItsLastGoodState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, kubetest.Options{InMemory: true})
		web := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web"}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
		must.Get(cluster.Put(web))
		p := changesOnly(from(kubestream.Pods(cluster.Config(), kube.Query{})))
		p.prime(t)
		must.Get(cluster.PutCorrupt(web, "status.phase"))
		cluster.Expire()
		time.AfterFunc(time.Minute, func() { must.Get(cluster.Delete(web)) })
		p.expect(t, "stale", "skipped prod/web +", "synced (listed)", "deleted prod/web (removed) +", "unskipped prod/web +", "progress")
	})
}

func TestWholeObjectsComeBackEqual(t *testing.T) {
	fields := new(metav1.FieldsV1)
	if err := fields.UnmarshalJSON([]byte(`{"k:{\"name\":\"a&b\"}":{}}`)); err != nil {
		t.Fatal(err)
	}
	web := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "prod", Name: "web", CreationTimestamp: metav1.Unix(1_700_000_000, 0), Annotations: map[string]string{"note": "<é\u2028&>"},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "test", FieldsType: "FieldsV1", FieldsV1: fields}},
		},
		Spec: corev1.PodSpec{
			ActiveDeadlineSeconds: new(int64(math.MaxInt64)), SecurityContext: &corev1.PodSecurityContext{},
			Containers: []corev1.Container{{Name: "app", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m")}}}},
		},
		Status: corev1.PodStatus{PodIP: "fd00::1", Conditions: []corev1.PodCondition{{Type: corev1.PodReady}}},
	}
	for name, lists := range map[string]kubetest.StreamingLists{"streamed": kubetest.StreamingListsOn, "paged": kubetest.StreamingListsOff} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newCluster(t, kubetest.Options{InMemory: true, StreamingLists: lists})
				must.Get(cluster.Put(web))
				cfg, pods := cluster.Config(), kube.Resource{Version: "v1", Name: "pods"}
				survivesRestart(t, cluster, kube.HTTP[*corev1.Pod](cfg, pods, kube.Query{}))
				survivesRestart(t, cluster, kube.HTTP[*unstructured.Unstructured](cfg, pods, kube.Query{}))
				survivesRestart(t, cluster, kube.HTTP[*metav1.PartialObjectMetadata](cfg, pods, kube.Query{}))
				survivesRestart(t, cluster, kubestream.Pods(cfg, kube.Query{}))
				survivesRestart(t, cluster, kubestream.PodRuntimes(cfg, kube.Query{}))
			})
		})
	}
}

// survivesRestart compares the saved states with a fresh list: any difference would be Modified.
func survivesRestart[T any](t *testing.T, cluster *kubetest.Server, b source.Backend[T]) {
	t.Helper()
	p := changesOnly(from(b))
	p.expect(t, "added prod/web +", "synced (listed)")
	p.expect(t, "synced (resumed)")
	cluster.Expire()
	p.expect(t, "stale", "synced (listed)")
}
