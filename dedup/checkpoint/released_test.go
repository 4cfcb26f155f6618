package checkpoint_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The files in testdata whose names start with a commit were written by the code of that commit, which watched these pods:
//
//	prod   gone, same, sick, and late, which was not ready
//	test   other, last, and in 6257917 also large. A pod called brief was deleted before the last save.

// upgraded runs today's code twice on a copy of such a file, and returns the changes of the first run and what the reader then has.
func upgraded[T any](t *testing.T, name string, r recipe[T]) (changes []string, view stream.View[T]) {
	t.Helper()
	file := checkpoint.File(filepath.Join(t.TempDir(), "state"))
	if err := file.Save(t.Context(), must.Get(os.ReadFile("testdata/"+name))); err != nil {
		t.Fatal(err)
	}
	p := &program[T]{storage: file, recipe: r}
	p.prime(t)
	replayed := false
	for _, ev := range p.events {
		if view.Apply(ev); replayed && ev.Type.IsChange() {
			changes = append(changes, ev.String())
		}
		replayed = replayed || !ev.Continues
	}
	slices.Sort(changes)

	p.prime(t)
	for _, ev := range p.events {
		if ev.Type == stream.Synced && ev.Cause != stream.Resumed || ev.Type == stream.Modified || ev.Type == stream.Deleted {
			t.Errorf("%s: the second run has %v", name, ev)
		}
	}
	return changes, view
}

func TestTheCheckpointsOfEarlierReleasesGiveTheDifferenceAndThenResume(t *testing.T) {
	for commit, large := range map[string][]string{"3859d92": nil, "6257917": {"deleted test:test/large (missed)"}} {
		withPods(t, func(t *testing.T, cluster *kubetest.Server) {
			cfg := cluster.Config()
			changes, ready := upgraded(t, commit+"-ready-pods", through(kubestream.Pods(cfg, kube.Query{Namespace: "prod"}), pod.Ready[pod.Summary]))
			want := []string{"added prod/late", "deleted prod/gone (missed)", "deleted prod/sick (filtered)"}
			if !slices.Equal(changes, want) || ready.Len() != 2 {
				t.Errorf("%s: got %q and %d pods, want %q and 2", commit, changes, ready.Len(), want)
			}

			in := func(namespace string) source.Backend[*corev1.Pod] {
				return kube.HTTP[*corev1.Pod](cfg, podResource, kube.Query{Namespace: namespace})
			}
			changes, all := upgraded(t, commit+"-merged-pods", merged(map[string]source.Backend[*corev1.Pod]{"prod": in("prod"), "test": in("test")}))
			// Whole objects differ in their versions too, so only additions and deletes are compared.
			changes = slices.DeleteFunc(changes, func(line string) bool { return line[0] == 'm' })
			if want = append([]string{"deleted prod:prod/gone (missed)"}, large...); !slices.Equal(changes, want) || all.Len() != 5 {
				t.Errorf("%s: got %q and %d pods, want %q and 5", commit, changes, all.Len(), want)
			}
		}, webPod("prod", "same", true), webPod("prod", "sick", false), webPod("prod", "late", true), webPod("test", "other", true), webPod("test", "last", true))
	}
}

// That release could not load this file itself.
func TestAnEarlierCheckpointOfADeepObjectOpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer[*unstructured.Unstructured]()
		s.Put("", "deep", &unstructured.Unstructured{Object: map[string]any{"kind": "Widget", "spec": nested(9_996, "x")}})
		if changes, view := upgraded(t, "6257917-deep", from(s)); len(changes) > 0 || view.Len() != 1 {
			t.Errorf("got %q, and %d objects", changes, view.Len())
		}
	})
}

// This file has the same pods as protobuf.
func TestTheObjectsInAFileOfVersion4OpenWhole(t *testing.T) {
	withPods(t, func(t *testing.T, cluster *kubetest.Server) {
		p := &program[*corev1.Pod]{
			storage: &shelf{data: must.Get(os.ReadFile("testdata/version-4-merged-pods"))},
			recipe:  from(kube.HTTP[*corev1.Pod](cluster.Config(), podResource, kube.Query{})),
		}
		p.prime(t)
		var names []string
		for _, ev := range p.events {
			if ev.Type != stream.Added {
				continue
			}
			names = append(names, ev.Key.Name)
			want := webPod(ev.Key.Namespace, ev.Key.Name, ev.Key.Name != "late")
			if got := ev.Object; got.Kind != "Pod" || got.UID != want.UID || !equality.Semantic.DeepEqual(got.Status, want.Status) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		if want := []string{"gone", "late", "same", "sick", "last", "other"}; !slices.Equal(names, want) {
			t.Errorf("got %q, want %q", names, want)
		}
	})
}
