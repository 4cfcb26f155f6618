package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap/zaptest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/test/rig/controllertest"
)

func TestMain(m *testing.M) { controllertest.Main(m) }

// A rig is a namespace for the set of example.yaml, in which the test is the user and the kubelet.
type rig struct {
	*controllertest.Rig
	claims corev1client.PersistentVolumeClaimInterface
	sets   dynamic.ResourceInterface
	*referee
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	r := &rig{Rig: controllertest.New(t)}
	client := dynamic.NewForConfigOrDie(r.Plane.Config())
	r.claims = r.Core.PersistentVolumeClaims(r.Namespace)
	r.sets = client.Resource(setResource.GroupVersionResource()).Namespace(r.Namespace)
	r.referee = &referee{rig: r}

	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	if _, err := client.Resource(crds).Create(t.Context(), r.load("crd.yaml"), metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		r.Must(err)
	}
	r.awaitServed()
	return r
}

func (r *rig) awaitServed() {
	r.Eventually("the resource to be served", func() bool {
		_, err := r.sets.List(r.T.Context(), metav1.ListOptions{ResourceVersion: "0"})
		return err == nil
	})
}

func (r *rig) load(file string) *unstructured.Unstructured {
	data, err := os.ReadFile(file)
	r.Must(err)
	var u unstructured.Unstructured
	r.Must(yaml.Unmarshal(data, &u.Object))
	return &u
}

func (r *rig) start() *rig {
	r.Start(r.roundTrip, func(ctx context.Context, cfg *rest.Config) error {
		return runController(ctx, cfg, r.Namespace, zaptest.NewLogger(r.T))
	})
	return r
}

func (r *rig) createSet(replicas int64) *unstructured.Unstructured {
	r.T.Helper()
	set := r.load("example.yaml")
	r.Must(unstructured.SetNestedField(set.Object, replicas, "spec", "replicas"))
	// Only a pod that has a node waits for the kubelet when it is deleted.
	r.Must(unstructured.SetNestedField(set.Object, "node", "spec", "template", "spec", "nodeName"))
	set, err := r.sets.Create(r.T.Context(), set, metav1.CreateOptions{})
	r.Must(err)
	return set
}

func (r *rig) patchSet(patch string) {
	r.T.Helper()
	_, err := r.sets.Patch(r.T.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	r.Must(err)
}

func (r *rig) scale(replicas int) {
	r.T.Helper()
	r.patchSet(fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
}

func podName(index int) string { return fmt.Sprint("web-", index) }

func (r *rig) pod(index int) *corev1.Pod {
	r.T.Helper()
	p, err := r.Pods.Get(r.T.Context(), podName(index), metav1.GetOptions{})
	r.Must(err)
	return p
}

func (r *rig) patchPod(index int, patch string, subresource ...string) {
	r.T.Helper()
	r.PatchPod(podName(index), types.MergePatchType, patch, subresource...)
}

func (r *rig) setStatus(index int, phase, ready string) {
	r.T.Helper()
	r.patchPod(index, fmt.Sprintf(`{"status":{"phase":%q,"conditions":[{"type":"Ready","status":%q}]}}`, phase, ready), "status")
}

func (r *rig) makeReady(index int) {
	r.T.Helper()
	r.setStatus(index, "Running", "True")
}

func (r *rig) remove(index int) {
	r.T.Helper()
	r.ForceDelete(podName(index))
}

// bringUp expects these pods to be created in turn, and makes each ready.
func (r *rig) bringUp(indexes ...int) {
	r.T.Helper()
	for _, index := range indexes {
		r.expect("create " + podName(index))
		r.makeReady(index)
	}
}

// takeDown expects these pods to be deleted in turn, and lets each go.
func (r *rig) takeDown(indexes ...int) {
	r.T.Helper()
	for _, index := range indexes {
		r.expect("delete " + podName(index))
		r.remove(index)
	}
}

// expect waits for these writes of pods since the last time, and for the controller to
// come to rest without making more.
func (r *rig) expect(want ...string) {
	r.T.Helper()
	r.Eventually(fmt.Sprint(want), func() bool { return len(r.writesSoFar()) >= len(want) })
	r.settle()
	if got := r.takeWrites(); !slices.Equal(got, want) {
		r.T.Fatalf("writes: %q, want %q", got, want)
	}
}

// settle gives the controller turns in which to err, by spoiling the status and waiting for its repair.
func (r *rig) settle() {
	r.T.Helper()
	for range 2 {
		_, err := r.sets.Patch(r.T.Context(), "web", types.MergePatchType, []byte(`{"status":{"observedGeneration":0}}`), metav1.PatchOptions{}, "status")
		r.Must(err)
		r.Eventually("a true status", r.statusIsTrue)
	}
}

func (r *rig) statusIsTrue() bool {
	set, err := r.sets.Get(r.T.Context(), "web", metav1.GetOptions{})
	r.Must(err)
	pods, err := r.Pods.List(r.T.Context(), metav1.ListOptions{})
	r.Must(err)
	var replicas, ready int
	for _, p := range pods.Items {
		if metav1.IsControlledBy(&p, set) && strings.HasPrefix(p.Name, "web-") {
			replicas++
			if isReady(&p) {
				ready++
			}
		}
	}
	want := object{"replicas": replicas, "readyReplicas": ready, "observedGeneration": set.GetGeneration()}
	return fmt.Sprint(set.Object["status"]) == fmt.Sprint(want)
}
