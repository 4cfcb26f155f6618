package e2e_test

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/test/rig/must"
)

// changedStates starts a stream and waits for its first list. The result gives the state of each change in turn.
func changedStates[T any](t *testing.T, b source.Backend[T]) func() T {
	t.Helper()
	s := kubestream.Pipeline(b).Start(t.Context())
	t.Cleanup(func() { s.Close() })
	var listed []T
	for ev := range s.Events() {
		if ev.Type == stream.Synced {
			break
		}
		if ev.Type.IsChange() {
			listed = append(listed, ev.Object)
		}
	}
	return func() (state T) {
		if len(listed) > 0 {
			state, listed = listed[0], listed[1:]
			return state
		}
		for ev := range s.Events() {
			if ev.Type.IsChange() {
				return ev.Object
			}
		}
		t.Fatal("the stream ended:", s.Err())
		return state
	}
}

func TestRealObjectsAreThoseOfClientGoWholeAndInPart(t *testing.T) {
	c := realCluster(t)
	c.run("web")
	res := kube.ResourceOf(&corev1.Pod{})
	untyped := dynamic.NewForConfigOrDie(c.Config()).Resource(res.GroupVersionResource()).Namespace(c.query.Namespace)
	for _, only := range []string{"", "metadata.labels,spec.containers.ports.containerPort,status.podIP,status.conditions[0]"} {
		q := c.query
		q.Only = only
		ours, theirs := changedStates(t, kube.HTTP[*corev1.Pod](c.Config(), res, q)), changedStates(t, kube.Typed[*corev1.Pod](c.pods, q))
		oursUntyped := changedStates(t, kube.HTTP[*unstructured.Unstructured](c.Config(), res, q))
		theirsUntyped := changedStates(t, kube.Typed[*unstructured.Unstructured](untyped, q))
		for _, ip := range []string{"", "10.0.0.2", "10.0.0.3"} { // the updates reuse the spec
			if ip != "" {
				c.setStatus("web", readyPod("web", ip).Status)
			}
			got, want := ours().DeepCopy(), theirs()
			if got.TypeMeta = want.TypeMeta; !reflect.DeepEqual(got, want) || (got.Spec.Containers[0].Name == "") != (only != "") {
				t.Errorf("with %q:\n got %v\nwant %v", only, got, want)
			}
			if got, want := oursUntyped(), theirsUntyped(); !reflect.DeepEqual(got, want) {
				t.Errorf("unstructured, with %q:\n got %v\nwant %v", only, got, want)
			}
		}
	}
}

func TestTheRealServerRefusesToStoreAPartialObject(t *testing.T) {
	c := realCluster(t)
	c.run("web")
	q := c.query
	q.Only = "spec,status.phase"
	edited := changedStates(t, kube.HTTP[*corev1.Pod](c.Config(), kube.ResourceOf(&corev1.Pod{}), q))().DeepCopy()
	_, err := c.pods.Update(t.Context(), edited, metav1.UpdateOptions{})
	errorMentions(t, err, "this object is partial")
	_, err = c.pods.UpdateStatus(t.Context(), edited, metav1.UpdateOptions{})
	errorMentions(t, err, "this object is partial")
}

func TestARuleDoesNotSeeTheMarkOfAPartialObject(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		named := readyPod("web-0", "10.0.0.1")
		named.GenerateName = "web-"
		must.Get(s.Put(named))
		rule := must.Get(readiness.JSONPath("{.metadata.generateName}=web-"))
		verdict := changedStates(t, kubestream.Readiness(s.Config(), kube.ResourceOf(named), kube.Query{}, rule))()
		equal(t, "ready", readiness.IsReady(verdict), true)
		_, err := kubestream.Wait(t.Context(), s.Config(), []readiness.Ref{{APIVersion: "v1", Kind: "Pod"}}, kubestream.WaitOptions{Rule: rule, Once: true})
		must.OK(t, err)
	})
}
