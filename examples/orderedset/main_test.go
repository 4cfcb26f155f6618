package main

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMistakesGetAStatusAndAReason(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct {
		arg    string
		status int
		want   string
	}{
		{"web", 2, "unexpected argument"},
		{"--name", 2, "not defined"},
		{"--help", 0, "-namespace name"},
		{"--namespace=a", 1, "load kubeconfig"},
	} {
		var stderr strings.Builder
		status := run(t.Context(), []string{"--kubeconfig", missing, c.arg}, &stderr)
		if status != c.status || !strings.Contains(stderr.String(), c.want) {
			t.Errorf("%q: status %d and %q, want %d and %q", c.arg, status, &stderr, c.status, c.want)
		}
	}
}

func TestTheCommandManagesSetsUntilItIsInterrupted(t *testing.T) {
	r := newRig(t)
	r.StartCommand(run, "--namespace", r.Namespace)
	r.createSet(1)
	r.Eventually("a pod", func() bool { return r.FindPod("web-0") != nil })
}

func TestTheServerRefusesANameThatMakesNoHostname(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a.b", strings.Repeat("n", 53)} {
		set := r.load("example.yaml")
		set.SetName(name)
		if _, err := r.sets.Create(t.Context(), set, metav1.CreateOptions{}); !apierrors.IsInvalid(err) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestASetThatCannotBeDecodedHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	broken := r.load("example.yaml")
	broken.SetName("broken")
	broken.Object["spec"].(object)["template"] = object{"spec": object{"containers": "none"}}
	_, err := r.sets.Create(t.Context(), broken, metav1.CreateOptions{})
	r.Must(err)
	r.start().createSet(1)
	r.bringUp(0)
}

func TestASetThatCanNoLongerBeDecodedIsNotRunOnItsOldSpec(t *testing.T) {
	r := newRig(t).start()
	r.createSet(1)
	r.bringUp(0)
	r.patchSet(`{"spec":{"template":{"spec":{"hostname":7}}}}`)
	// The sets are one stream, so once a later set has a status, the controller has seen the patch.
	fence := r.load("example.yaml")
	fence.SetName("fence")
	fence.Object["spec"].(object)["replicas"] = int64(0)
	_, err := r.sets.Create(t.Context(), fence, metav1.CreateOptions{})
	r.Must(err)
	r.Eventually("the status of a later set", func() bool {
		fence, err = r.sets.Get(t.Context(), "fence", metav1.GetOptions{})
		return err == nil && fence.Object["status"] != nil
	})

	r.remove(0)
	time.Sleep(time.Second)
	if r.FindPod("web-0") != nil {
		t.Fatal("the pod was made again from the old spec")
	}
	r.patchSet(`{"spec":{"template":{"spec":{"hostname":null}}}}`)
	r.bringUp(0)
}

func FuzzSplitName(f *testing.F) {
	for _, name := range []string{"", "-", "-1", "7", "web-0", "web-07", "web-+1", "web--1", "a-b-12", "web-99999999999999999999"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		var set orderedSet
		var index int
		var ok bool
		set.Name, index, ok = splitName(name)
		if ok && (set.Name == "" || index < 0 || set.podName(index) != name) {
			t.Errorf("%q was split into %q and %d", name, set.Name, index)
		}
	})
}
