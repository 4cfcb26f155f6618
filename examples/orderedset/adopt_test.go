package main

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const madeByTest = "test/made"

func (r *rig) createPod(name, app string, owners ...metav1.OwnerReference) *corev1.Pod {
	r.T.Helper()
	p, err := r.Pods.Create(r.T.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, OwnerReferences: owners,
			Labels: map[string]string{"app": app}, Annotations: map[string]string{madeByTest: "yes"},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	r.Must(err)
	return p
}

func TestAnOrphanIsAdoptedAfterOneReadOfTheSetAndThenThereAreNoMore(t *testing.T) {
	r := newRig(t)
	r.createPod("web-0", "web")
	r.makeReady(0)
	set := r.createSet(1)
	r.start()
	// Not expect, whose own writes to the set could make the controller's fail.
	r.Eventually("adoption", func() bool { return len(r.writesSoFar()) == 2 && r.statusIsTrue() })
	if p := r.pod(0); !metav1.IsControlledBy(p, set) || p.Labels[indexLabel] != "0" || r.setReads.Load() != 1 {
		t.Fatalf("after %d reads the pod has %v", r.setReads.Load(), p.ObjectMeta)
	}

	for _, ready := range []string{"False", "True", "False", "True"} {
		r.setStatus(0, "Running", ready)
		r.Eventually("a true status", r.statusIsTrue)
	}
	r.scale(2)
	r.Eventually("a second pod", func() bool { return len(r.writesSoFar()) == 3 && r.statusIsTrue() })
	if r.setReads.Load() != 1 {
		t.Errorf("the set was read %d times", r.setReads.Load())
	}
}

func TestNothingIsAdoptedForASetThatOnlyTheViewStillHas(t *testing.T) {
	deleteSet := func(r *rig) { r.Must(r.sets.Delete(r.T.Context(), "web", metav1.DeleteOptions{})) }
	for name, change := range map[string]func(*rig){
		"deleted": deleteSet,
		"being deleted": func(r *rig) {
			r.patchSet(`{"metadata":{"finalizers":["test.example/keep"]}}`)
			deleteSet(r)
		},
		"replaced": func(r *rig) {
			deleteSet(r)
			r.createSet(1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).start()
			r.createSet(1)
			r.Eventually("a pod", func() bool { return len(r.takeWrites()) == 1 })
			r.makeReady(0)
			r.Eventually("a true status", r.statusIsTrue)
			// The repair shows that the view has the last write of the status, and needs no other.
			r.patchPod(0, `{"metadata":{"labels":null}}`)
			r.Eventually("a repair", func() bool { return len(r.takeWrites()) == 1 })

			thaw := freeze(&r.setsFrozen)
			change(r)
			r.setReads.Store(0)
			r.createPod("web-1", "web")
			// A second read shows that the step which made the first has ended.
			for reads := range int32(2) {
				r.patchPod(1, `{"metadata":{"labels":{"poke":"`+podName(int(reads))+`"}}}`)
				r.Eventually("a read of the set", func() bool { return r.setReads.Load() > reads })
			}
			if owners := r.pod(1).OwnerReferences; len(owners) > 0 {
				t.Fatalf("the pod was adopted by %v", owners)
			}

			thaw()
			switch name {
			case "being deleted":
				r.expect()
			case "replaced":
				r.expect("patch web-1", "patch web-1")
			}
		})
	}
}

func TestPodsOfOthersAreNeverTouchedAndHoldTheirPlace(t *testing.T) {
	r := newRig(t).start()
	r.createPod("web-0", "other")
	r.createPod("web-1", "web", metav1.OwnerReference{APIVersion: "v1", Kind: "Other", Name: "web", UID: "1", Controller: new(true)})
	r.createPod("web-extra", "web")
	r.createPod("web-07", "web")
	r.makeReady(0)
	r.makeReady(1)
	r.createSet(3)
	r.expect()
	r.remove(0)
	r.bringUp(0)
	r.expect()
	r.remove(1)
	r.bringUp(1, 2)
}

func TestASetThatIsBeingDeletedCreatesNothing(t *testing.T) {
	r := running(t, 1)
	r.patchSet(`{"metadata":{"finalizers":["test.example/keep"]}}`)
	r.Must(r.sets.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	r.expect()
	r.remove(0)
	r.expect()
}
