package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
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

	"github.com/kubestream/kubestream/internal/rig/controlplane"
)

var plane controlplane.Shared

type planeRunner struct{ m *testing.M }

func (p planeRunner) Run() int { return plane.Run(p.m) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(planeRunner{m}) }

// A rig is a namespace for the set of example.yaml, in which the test is the user and the kubelet.
type rig struct {
	t         *testing.T
	cp        *controlplane.ControlPlane
	namespace string
	pods      corev1client.PodInterface
	claims    corev1client.PersistentVolumeClaimInterface
	sets      dynamic.ResourceInterface
	*referee
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	r := &rig{t: t, cp: plane.Get(t)}
	r.namespace = r.cp.Namespace(t)
	core, client := corev1client.NewForConfigOrDie(r.cp.Config()), dynamic.NewForConfigOrDie(r.cp.Config())
	r.pods, r.claims = core.Pods(r.namespace), core.PersistentVolumeClaims(r.namespace)
	r.sets = client.Resource(setResource.GroupVersionResource()).Namespace(r.namespace)
	r.referee = &referee{rig: r}

	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	if _, err := client.Resource(crds).Create(t.Context(), r.load("crd.yaml"), metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		r.must(err)
	}
	r.awaitServed()
	return r
}

func (r *rig) awaitServed() {
	r.eventually("the resource to be served", func() bool {
		_, err := r.sets.List(r.t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		return err == nil
	})
}

func (r *rig) load(file string) *unstructured.Unstructured {
	data, err := os.ReadFile(file)
	r.must(err)
	var u unstructured.Unstructured
	r.must(yaml.Unmarshal(data, &u.Object))
	return &u
}

func (r *rig) start() *rig {
	cfg := r.cp.Config()
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return r.roundTrip(req, next) })
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := runController(ctx, cfg, r.namespace, zaptest.NewLogger(r.t)); !errors.Is(err, context.Canceled) {
			r.t.Errorf("the controller ended: %v", err)
		}
	})
	r.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s; the writes were %q", what, r.writesSoFar())
		}
	}
}

func (r *rig) createSet(replicas int64) *unstructured.Unstructured {
	r.t.Helper()
	set := r.load("example.yaml")
	r.must(unstructured.SetNestedField(set.Object, replicas, "spec", "replicas"))
	// Only a pod that has a node waits for the kubelet when it is deleted.
	r.must(unstructured.SetNestedField(set.Object, "node", "spec", "template", "spec", "nodeName"))
	set, err := r.sets.Create(r.t.Context(), set, metav1.CreateOptions{})
	r.must(err)
	return set
}

func (r *rig) patchSet(patch string) {
	r.t.Helper()
	_, err := r.sets.Patch(r.t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	r.must(err)
}

func (r *rig) scale(replicas int) {
	r.t.Helper()
	r.patchSet(fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
}

func podName(index int) string { return fmt.Sprint("web-", index) }

func (r *rig) pod(index int) *corev1.Pod {
	r.t.Helper()
	p, err := r.pods.Get(r.t.Context(), podName(index), metav1.GetOptions{})
	r.must(err)
	return p
}

func (r *rig) patchPod(index int, patch string, subresource ...string) {
	r.t.Helper()
	_, err := r.pods.Patch(r.t.Context(), podName(index), types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	r.must(err)
}

func (r *rig) setStatus(index int, phase, ready string) {
	r.t.Helper()
	r.patchPod(index, fmt.Sprintf(`{"status":{"phase":%q,"conditions":[{"type":"Ready","status":%q}]}}`, phase, ready), "status")
}

func (r *rig) makeReady(index int) {
	r.t.Helper()
	r.setStatus(index, "Running", "True")
}

func (r *rig) remove(index int) {
	r.t.Helper()
	r.must(r.pods.Delete(r.t.Context(), podName(index), *metav1.NewDeleteOptions(0)))
}

// bringUp expects these pods to be created in turn, and makes each ready.
func (r *rig) bringUp(indexes ...int) {
	r.t.Helper()
	for _, index := range indexes {
		r.expect("create " + podName(index))
		r.makeReady(index)
	}
}

// takeDown expects these pods to be deleted in turn, and lets each go.
func (r *rig) takeDown(indexes ...int) {
	r.t.Helper()
	for _, index := range indexes {
		r.expect("delete " + podName(index))
		r.remove(index)
	}
}

// expect waits for these writes of pods since the last time, and for the controller to
// come to rest without making more.
func (r *rig) expect(want ...string) {
	r.t.Helper()
	r.eventually(fmt.Sprint(want), func() bool { return len(r.writesSoFar()) >= len(want) })
	r.settle()
	if got := r.takeWrites(); !slices.Equal(got, want) {
		r.t.Fatalf("writes: %q, want %q", got, want)
	}
}

// settle gives the controller turns in which to err, by spoiling the status and waiting for its repair.
func (r *rig) settle() {
	r.t.Helper()
	for range 2 {
		_, err := r.sets.Patch(r.t.Context(), "web", types.MergePatchType, []byte(`{"status":{"observedGeneration":0}}`), metav1.PatchOptions{}, "status")
		r.must(err)
		r.eventually("a true status", r.statusIsTrue)
	}
}

func (r *rig) statusIsTrue() bool {
	set, err := r.sets.Get(r.t.Context(), "web", metav1.GetOptions{})
	r.must(err)
	pods, err := r.pods.List(r.t.Context(), metav1.ListOptions{})
	r.must(err)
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
