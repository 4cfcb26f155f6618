package main

import (
	"fmt"
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// running returns a rig whose set has this many ready pods.
func running(t *testing.T, replicas int) *rig {
	r := newRig(t).start()
	r.createSet(int64(replicas))
	for index := range replicas {
		r.bringUp(index)
	}
	r.expect()
	return r
}

func TestASetScalesFrom0To3To4To0InOrderAndKeepsItsClaims(t *testing.T) {
	r := running(t, 0)
	r.scale(3)
	r.bringUp(0, 1, 2)
	r.expect()
	r.scale(4)
	r.bringUp(3)
	r.expect()
	r.scale(0)
	r.takeDown(3, 2, 1, 0)
	r.expect()

	claims, err := r.claims.List(t.Context(), metav1.ListOptions{})
	r.Must(err)
	if len(claims.Items) != 4 {
		t.Errorf("%d claims are left, want 4", len(claims.Items))
	}
}

func TestAPodMustBeBothRunningAndReady(t *testing.T) {
	r := running(t, 0)
	r.scale(2)
	r.expect("create web-0")
	r.setStatus(0, "Pending", "True")
	r.expect()
	r.setStatus(0, "Running", "False")
	r.expect()
	r.makeReady(0)
	r.bringUp(1)
}

func (r *rig) hold(index int, value string) {
	r.patchPod(index, fmt.Sprintf(`{"metadata":{"annotations":{"kubestream.example/hold":%s}}}`, value))
}

func TestAnAnnotationHoldsScalingUntilItIsLifted(t *testing.T) {
	r := running(t, 1)
	r.scale(3)
	r.expect("create web-1")
	r.hold(1, `"true"`)
	r.makeReady(1)
	r.expect()
	r.hold(1, "null")
	r.bringUp(2)

	r.hold(0, `"true"`)
	r.scale(0)
	r.takeDown(2, 1)
	r.expect()
	r.hold(0, `"false"`)
	r.takeDown(0)
}

func TestScalingDownWaitsForThePodsThatStayToBeReady(t *testing.T) {
	r := running(t, 2)
	r.setStatus(0, "Running", "False")
	r.expect()
	r.scale(1)
	r.expect()
	r.makeReady(0)
	r.takeDown(1)
}

func TestDeletedPodsComeBackInOrderWithTheirClaims(t *testing.T) {
	r := running(t, 5)
	claim, err := r.claims.Get(t.Context(), "data-web-2", metav1.GetOptions{})
	r.Must(err)
	for _, index := range []int{0, 2, 4} {
		r.remove(index)
	}
	r.bringUp(0, 2, 4)
	r.expect()
	if now, err := r.claims.Get(t.Context(), claim.Name, metav1.GetOptions{}); err != nil || now.UID != claim.UID {
		t.Errorf("the claim was not kept: %v", err)
	}
}

func TestAFailedPodIsRecreated(t *testing.T) {
	r := running(t, 2)
	failed := r.pod(0)
	r.setStatus(0, "Failed", "False")
	r.expect("delete web-0", "create web-0")
	if r.pod(0).UID == failed.UID {
		t.Error("the failed pod is still there")
	}
}

func TestAPodWaitsWhileItsOldClaimIsBeingDeleted(t *testing.T) {
	r := running(t, 1)
	r.Must(r.claims.Delete(t.Context(), "data-web-0", metav1.DeleteOptions{}))
	r.remove(0)
	r.expect()
	_, err := r.claims.Patch(t.Context(), "data-web-0", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	r.Must(err)
	r.bringUp(0)
}

func TestChangedIdentityLabelsAreRepaired(t *testing.T) {
	r := running(t, 2)
	r.patchPod(1, `{"metadata":{"labels":{"kubestream.example/pod-name":null,"kubestream.example/pod-index":"7","kubestream.example/set":"db","mine":"kept"}}}`)
	r.expect("patch web-1")
	want := map[string]string{
		"app": "web", "mine": "kept",
		"kubestream.example/set": "web", "kubestream.example/pod-name": "web-1", "kubestream.example/pod-index": "1",
	}
	if got := r.pod(1).Labels; !maps.Equal(got, want) {
		t.Errorf("the labels are %v", got)
	}
}
