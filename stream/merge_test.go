package stream_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func TestMergeGivesTheSameNameInTwoInputsTwoKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		east, eastPipeline := server("a")
		_, westPipeline := server("b", "a")
		r := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"east": eastPipeline, "west": westPipeline}))
		cursors := map[string]string{}
		for _, ev := range r.UntilOK() {
			cursors[ev.Key.Origin] = ev.Cursor
		}
		if want := map[string]string{"east": "2", "west": "3"}; !maps.Equal(cursors, want) {
			t.Errorf("the cursors are %v, want %v", cursors, want)
		}
		east.Delete("", "a")
		r.Expect("deleted east:a (removed)")
		wantView(t, r, map[string]int{"west:a": 2, "west:b": 1})
	})
}

func TestMergeIsSyncedOnlyOnceEveryInputIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, eastPipeline := server("a")
		late := make(chan stream.Event[int])
		r := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"east": eastPipeline, "west": eventtest.Script(late)}))
		if got := r.Expect("added east:a +", "synced east: (listed)"); got[1].Health.Synced {
			t.Error("the whole is synced before west is")
		}
		late <- synced
		if got := r.Expect("synced west: (listed)"); !got[0].Health.OK() {
			t.Errorf("the health is %+v", got[0].Health)
		}
	})
}

func TestMergeNeverInterleavesBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, p := server()
		for i := range 500 {
			objects.Put("", strconv.Itoa(i), i)
		}
		events := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"a": p, "b": p, "c": p})).UntilOK()
		for i, ev := range events[1:] {
			if events[i].Continues && events[i].Key.Origin != ev.Key.Origin {
				t.Fatalf("%v follows %v in one batch", ev, events[i])
			}
		}
		if len(events) != 3*501 {
			t.Errorf("got %d events", len(events))
		}
	})
}

func TestAMistakeInAnInputEndsTheMergeAndIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, eastPipeline := server("a")
		west, westPipeline := server()
		west.Fail(errFatal)
		err := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"east": eastPipeline, "west": westPipeline})).End()
		if !errors.Is(err, errFatal) || !strings.Contains(err.Error(), "west") {
			t.Errorf("the error is %v", err)
		}
	})
}

func TestAnInputThatFailsLaterGoesStaleAndEndsNoOther(t *testing.T) {
	for _, failure := range []error{errLost, errForbidden, errFatal} {
		t.Run(failure.Error(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				east, eastPipeline := server("a")
				west, westPipeline := server("a")
				r := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"east": eastPipeline, "west": westPipeline}))
				r.UntilOK()
				west.Fail(failure)
				if got := r.Expect("stale west:")[0]; !got.Health.Synced || !errors.Is(got.Health.Err, failure) {
					t.Errorf("the health is %+v", got.Health)
				}
				r.Quiet()

				inGap(east, func() { east.Put("", "a", 2) })
				if got := r.Expect("stale east:", "modified east:a +", "synced east: (listed)"); !errors.Is(got[2].Health.Err, failure) {
					t.Errorf("the recovery of east hides the failure of west: %+v", got[2].Health)
				}
				wantView(t, r, map[string]int{"east:a": 2, "west:a": 1})
			})
		})
	}
}

func TestAMemberThatFailsBeforeItHasListedIsRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		// Its first run announces two objects, as one that starts from a checkpoint does, and then is refused.
		west := func(ctx context.Context, out chan<- stream.Event[int]) error {
			runs++
			to := stream.NewEmitter(ctx, out)
			a, b := stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "a"}}, stream.Event[int]{Type: stream.Added, Key: stream.Key{Name: "b"}}
			switch runs {
			case 1:
				return cmp.Or(to.SendBatch([]stream.Event[int]{a, b}), error(errForbidden))
			case 2:
				return errForbidden
			}
			return to.SendBatch([]stream.Event[int]{a, synced})
		}
		r := eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"west": west}))
		r.Expect("added west:a +", "added west:b +", "progress west:", "stale west:", "deleted west:b (missed) +", "synced west: (listed)")
		if err := r.End(); err != nil {
			t.Errorf("the member has recovered and finished, but the merge ends with %v", err)
		}
	})
}

func TestAMergeOfMergesJoinsTheNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := server("a")
		inner := stream.Merge(map[string]stream.Pipeline[int]{"prod": p})
		eventtest.Start(t, stream.Merge(map[string]stream.Pipeline[int]{"east": inner})).Expect("added east/prod:a +", "synced east/prod: (listed)")
	})
}

func TestAMergeOfNothingIsSyncedAndEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := eventtest.Start(t, stream.Merge[int](nil)).Expect("synced (listed)"); !got[0].Health.OK() {
			t.Errorf("the health is %+v", got[0].Health)
		}
	})
}

// fleet is a merge with one input for each object of its member list.
type fleet struct {
	memberList, east, west *memory.Collection[int]
	*eventtest.Reader[int]
}

func startFleet(t *testing.T) fleet {
	memberList, memberListPipeline := server("east")
	east, eastPipeline := server("a", "b")
	west, westPipeline := server("a")
	inputs := map[string]stream.Pipeline[int]{"east": eastPipeline, "west": westPipeline}
	r := eventtest.Start(t, stream.MergeEach(memberListPipeline, func(key stream.Key) stream.Pipeline[int] { return inputs[key.Name] }))
	if got := r.Expect("synced (listed)", "added east:a +", "added east:b +", "synced east: (listed)"); got[0].Health.Synced || !got[3].Health.OK() {
		t.Fatalf("the health went from %+v to %+v", got[0].Health, got[3].Health)
	}
	return fleet{memberList, east, west, r}
}

func TestAddingAnInputMakesTheWholeUnsyncedUntilItSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t)
		f.memberList.Put("", "west", 0)
		if got := f.Expect("progress", "added west:a +", "synced west: (listed)"); got[0].Health.Synced || !got[2].Health.OK() {
			t.Errorf("the health went from %+v to %+v", got[0].Health, got[2].Health)
		}
		f.memberList.Put("", "west", 1)
		f.Quiet()
	})
}

func TestRemovingAnInputWithdrawsItsKeysInOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t)
		f.east.Put("", "a", 10)
		f.Expect("modified east:a")
		f.memberList.Delete("", "east")
		f.Expect("deleted east:a (detached) +", "deleted east:b (detached) +", "progress east: (detached)")
		f.east.Delete("", "b")
		f.Quiet()

		f.memberList.Put("", "east", 0)
		f.Expect("progress", "added east:a +", "synced east: (listed)")
	})
}

func TestAnInputRemovedWhileTheReaderStallsLeavesAValidHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t)
		for i := range 500 {
			f.east.Put("", strconv.Itoa(i), i)
		}
		settle()
		f.memberList.Delete("", "east")
		settle()
		f.Until(func(ev stream.Event[int]) bool { return ev.Cause == stream.Detached })
		wantView(t, f.Reader, nil)
		f.Quiet()
	})
}

func TestAForbiddenNewInputGoesStaleAndIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t)
		f.west.Fail(errForbidden)
		f.memberList.Put("", "west", 0)
		f.Expect("progress", "stale west:")
		f.Quiet()
		f.east.Delete("", "a")
		f.Expect("deleted east:a (removed)")
		f.west.Fail(nil)
		if got := f.Expect("added west:a +", "synced west: (listed)"); !got[1].Health.OK() {
			t.Errorf("the health is %+v", got[1].Health)
		}
	})
}

func TestRemovingAStaleInputHealsTheWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t)
		f.west.Fail(errForbidden)
		f.memberList.Put("", "west", 0)
		f.Expect("progress", "stale west:")
		f.memberList.Delete("", "west")
		if got := f.Expect("progress west: (detached)"); !got[0].Health.OK() {
			t.Errorf("the health is %+v", got[0].Health)
		}
	})
}

func TestAStaleMemberListKeepsItsInputs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t)
		f.memberList.Fail(errLost)
		f.Expect("stale")
		f.east.Delete("", "a")
		f.Expect("deleted east:a (removed)")
		inGap(f.memberList, func() {
			f.memberList.Delete("", "east")
			f.memberList.Put("", "west", 0)
		})
		f.UntilOK()
		wantView(t, f.Reader, map[string]int{"west:a": 1})
	})
}

func TestMergeEachFollowsNamespacesChosenByLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, err := kubetest.NewServer(kubetest.Options{InMemory: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(cluster.Close)
		label := func(name, team string) {
			_, err := cluster.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}})
			_, podErr := cluster.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "web"}})
			if err := errors.Join(err, podErr); err != nil {
				t.Fatal(err)
			}
		}
		label("prod", "shop")
		label("test", "bank")

		cfg := cluster.Config()
		namespaces := kube.HTTP[struct{}](cfg, kube.Resource{Version: "v1", Name: "namespaces"}, kube.Query{Labels: "team=shop"})
		r := eventtest.Start(t, stream.MergeEach(kubestream.Pipeline(namespaces), func(key stream.Key) stream.Pipeline[pod.Summary] {
			return kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{Namespace: key.Name}))
		}))
		r.Expect("synced (listed)", "added prod:prod/web +", "synced prod: (listed)")
		label("test", "shop")
		r.Expect("progress", "added test:test/web +", "synced test: (listed)")
		label("prod", "bank")
		r.Expect("deleted prod:prod/web (detached) +", "progress prod: (detached)")
		r.Quiet()
	})
}

func TestAnInputThatIsAMergeIsRunAgainIfOneOfItsOwnInputsIsRefusedAtFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memberList, memberListPipeline := server()
		_, early := server("a")
		objects, late := server("b")
		r := eventtest.Start(t, stream.MergeEach(memberListPipeline, func(stream.Key) stream.Pipeline[int] {
			return stream.Merge(map[string]stream.Pipeline[int]{"early": early, "late": late})
		}))
		r.UntilOK()
		objects.Fail(errLost)
		time.AfterFunc(time.Second, func() { objects.Fail(errForbidden) })
		time.AfterFunc(time.Minute, func() { objects.Fail(nil) })
		memberList.Put("", "tenant", 0)
		r.UntilOK()
		wantView(t, r, map[string]int{"tenant/early:a": 1, "tenant/late:b": 1})
	})
}
