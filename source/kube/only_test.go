package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corev1fake "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func fullPod(name string) *corev1.Pod {
	container := func(name string) corev1.Container {
		return corev1.Container{
			Name: name, Image: name + ":1", Args: []string{strings.Repeat("a long argument ", 10)},
			Resources:     corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("1"), "example.com/gpu": resource.MustParse("2")}},
			LivenessProbe: &corev1.Probe{PeriodSeconds: 5, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/check-health"}}}},
		}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{"app.kubernetes.io/name": "web", "app": "other"}},
		Spec:       corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{container("main"), container("proxy")}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.1"},
	}
}

// inBothFormats runs test against a server that has one full pod, once with protobuf and once without.
func inBothFormats(t *testing.T, test func(*testing.T, *kubetest.Server)) {
	for _, jsonOnly := range []bool{false, true} {
		t.Run(fmt.Sprint("JSON=", jsonOnly), func(t *testing.T) {
			server, err := kubetest.NewServer(kubetest.Options{JSONOnly: jsonOnly})
			must.OK(t, err)
			t.Cleanup(server.Close)
			_, err = server.Put(fullPod("web"))
			must.OK(t, err)
			test(t, server)
		})
	}
}

func onlyItem[T any](t *testing.T, b source.Backend[T]) source.Item[T] {
	t.Helper()
	items, err := list(t.Context(), b)
	if err != nil || len(items) != 1 || items[0].Err != nil {
		t.Fatalf("got %+v, %v", items, err)
	}
	return items[0]
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must.OK(t, err)
	return string(text)
}

func TestOnlyTheNamedFieldsAreKeptByEveryBackend(t *testing.T) {
	q := kube.Query{Only: "metadata.labels.app.kubernetes.io/name, spec.containers.image,spec.containers[1].resources.limits.example.com/gpu," +
		"spec.containers[0].livenessProbe.exec,status.phase"}
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		got := onlyItem(t, kube.HTTP[*corev1.Pod](server.Config(), pods, q)).Object
		want := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning}}
		want.ObjectMeta = metav1.ObjectMeta{
			CreationTimestamp: got.CreationTimestamp, Generation: got.Generation, GenerateName: got.GenerateName,
			Namespace: "prod", Name: "web", UID: got.UID, ResourceVersion: got.ResourceVersion, Labels: map[string]string{"app.kubernetes.io/name": "web"},
		}
		want.Spec.Containers = []corev1.Container{
			{Image: "main:1", LivenessProbe: &corev1.Probe{ProbeHandler: fullPod("").Spec.Containers[0].LivenessProbe.ProbeHandler}},
			{Image: "proxy:1", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"example.com/gpu": resource.MustParse("2")}}},
		}
		if !kube.IsPartial(got) || got.UID == "" || got.ResourceVersion == "" || !reflect.DeepEqual(got, want) {
			t.Errorf("HTTP:\n got %s\nwant %s", asJSON(t, got), asJSON(t, want))
		}

		client, err := corev1client.NewForConfig(server.Config())
		must.OK(t, err)
		if got := onlyItem(t, kube.Typed[*corev1.Pod](client.Pods(""), q)).Object; !reflect.DeepEqual(got, want) {
			t.Errorf("Typed: got %s", asJSON(t, got))
		}

		untyped := onlyItem(t, kube.HTTP[*unstructured.Unstructured](server.Config(), pods, q)).Object
		converted := &corev1.Pod{}
		must.OK(t, runtime.DefaultUnstructuredConverter.FromUnstructured(untyped.Object, converted))
		if want.Kind, want.APIVersion = "Pod", "v1"; !reflect.DeepEqual(converted, want) {
			t.Errorf("unstructured: got %s", asJSON(t, untyped))
		}
		anything, err := dynamic.NewForConfig(server.Config())
		must.OK(t, err)
		if got := onlyItem(t, kube.Typed[*unstructured.Unstructured](anything.Resource(pods.GroupVersionResource()), q)).Object; !reflect.DeepEqual(got, untyped) {
			t.Errorf("the dynamic client:\n got %s\nwant %s", asJSON(t, got), asJSON(t, untyped))
		}
	})
}

// The server ignores the mark in an update of a custom resource's status.
func TestAPartialCustomResourceKeepsItsWholeStatus(t *testing.T) {
	server, err := kubetest.NewServer(kubetest.Options{Resources: []kubetest.Resource{{Group: "x.test", Kind: "Gadget"}}})
	must.OK(t, err)
	defer server.Close()
	status := map[string]any{"phase": "Up", "note": "kept"}
	_, err = server.Put(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "x.test/v1", "kind": "Gadget", "metadata": map[string]any{"namespace": "prod", "name": "a"},
		"spec": map[string]any{"size": "large"}, "status": status,
	}})
	must.OK(t, err)
	client, err := dynamic.NewForConfig(server.Config())
	must.OK(t, err)

	res, q := kube.Resource{Group: "x.test", Version: "v1", Name: "gadgets"}, kube.Query{Only: "status.phase"}
	for name, got := range map[string]*unstructured.Unstructured{
		"HTTP":  onlyItem(t, kube.HTTP[*unstructured.Unstructured](server.Config(), res, q)).Object,
		"a map": {Object: onlyItem(t, kube.HTTP[map[string]any](server.Config(), res, q)).Object},
		"Typed": onlyItem(t, kube.Typed[*unstructured.Unstructured](client.Resource(res.GroupVersionResource()), q)).Object,
	} {
		if !kube.IsPartial(got) || got.Object["spec"] != nil || !reflect.DeepEqual(got.Object["status"], status) {
			t.Errorf("%s: got %s", name, asJSON(t, got))
		}
	}
}

func fakePods(stored *corev1.Pod, namespace string) corev1client.PodInterface {
	fake := &clienttesting.Fake{}
	fake.AddReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &corev1.PodList{Items: []corev1.Pod{*stored}}, nil
	})
	return (&corev1fake.FakeCoreV1{Fake: fake}).Pods(namespace)
}

func TestTypedLeavesTheObjectsOfAFakeClientAlone(t *testing.T) {
	stored := fullPod("web")
	onlyItem(t, kube.Typed[*corev1.Pod](fakePods(stored, ""), kube.Query{Only: "spec.containers.name,metadata.labels.app"}))
	clear(onlyItem(t, kube.Typed[*corev1.Pod](fakePods(stored, ""), kube.Query{Unshared: true})).Object.Labels)
	if !reflect.DeepEqual(stored, fullPod("web")) {
		t.Errorf("it has become %s", asJSON(t, stored))
	}
}

func expectFatal[T any](t *testing.T, b source.Backend[T], message string) {
	t.Helper()
	_, err := list(t.Context(), b)
	if failure, ok := errors.AsType[*source.Error](err); !ok || failure.Class != source.Fatal || !strings.Contains(err.Error(), message) {
		t.Errorf("got %v, want the fatal error %q", err, message)
	}
}

func TestAWrongPathOrTypeIsAnErrorBeforeAnyRequest(t *testing.T) {
	cfg := serverThat(t, func(http.ResponseWriter, *http.Request) { t.Error("there was a request") })
	client, err := corev1client.NewForConfig(cfg)
	must.OK(t, err)
	for only, message := range map[string]string{
		"status,spec.containers.imag": `the field path "spec.containers.imag" is wrong: Pod.spec.containers has no field "imag"`,
		"spec.nodename":               `did you mean "nodeName"?`,
		"spec.nodeName.first":         "Pod.spec.nodeName is of type string, which can only be kept whole",
		"status.startTime.seconds":    "can only be kept whole",
		"metadata.labels[0]":          "Pod.metadata.labels is not a list",
		"spec,":                       "the name of a field is missing",
	} {
		q := kube.Query{Only: only}
		expectFatal(t, kube.HTTP[*corev1.Pod](cfg, pods, q), message)
		expectFatal(t, kube.HTTP[kube.Object](cfg, pods, q), message)
		expectFatal(t, kube.Typed[*corev1.Pod](client.Pods(""), q), message)
		expectFatal(t, kube.Typed[kube.Object](client.Pods(""), q), message)
		paths, err := kube.ParsePaths(only)
		if err = errors.Join(err, paths.Check(&corev1.Pod{})); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("Check: got %v, want %q", err, message)
		}
	}
	expectFatal(t, kube.HTTP[struct{}](cfg, pods, kube.Query{Only: "spec"}), "already says which fields")
	expectFatal(t, kube.HTTP[*metav1.PartialObjectMetadata](cfg, pods, kube.Query{Only: "spec"}), `has no field "spec"`)
	expectFatal(t, kube.HTTP[kube.Object](cfg, kube.Resource{Version: "v1", Name: "pods"}, kube.Query{}), "Resource.Type must give the Go type")
	expectFatal(t, kube.HTTP[error](cfg, pods, kube.Query{}), "does not implement error")
	expectFatal(t, kube.HTTP[*corev1.Pod](cfg, kube.Resource{Type: &corev1.Pod{}}, kube.Query{}), "has no Version and Name")
}

func TestTheTypeOfTheObjectsCanBeChosenAtRunTime(t *testing.T) {
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		for _, example := range []runtime.Object{&corev1.Pod{}, &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}} {
			for only, labels := range map[string]int{"": 2, "metadata.labels.app": 1} {
				res := kube.Resource{Version: "v1", Name: "pods", Type: example}
				got := onlyItem(t, kube.HTTP[kube.Object](server.Config(), res, kube.Query{Only: only})).Object
				if reflect.TypeOf(got) != reflect.TypeOf(example) || got.GetName() != "web" || len(got.GetLabels()) != labels {
					t.Errorf("for a %T with %q, got the %T %s", example, only, got, asJSON(t, got))
				}
			}
		}
	})
}

func TestUnsharedObjectsMayBeEditedInPlace(t *testing.T) {
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		for i := range 20 {
			_, err := server.Put(fullPod(fmt.Sprint("web-", i)))
			must.OK(t, err)
		}
		edited := source.Project(kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{Unshared: true}), func(p *corev1.Pod) *corev1.Pod {
			p.Spec.Containers[0].LivenessProbe.PeriodSeconds++
			return p
		})
		first, err := list(t.Context(), edited)
		must.OK(t, err)
		again, err := list(t.Context(), edited)
		must.OK(t, err)
		for _, item := range append(first, again...) {
			if got := item.Object.Spec.Containers[0].LivenessProbe.PeriodSeconds; got != 6 {
				t.Fatalf("%s has the period %d, want 6", item.Name, got)
			}
		}
	})
}

func TestTheGoTypeOfAnotherKindIsFatalInListsAndWatches(t *testing.T) {
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		const message = `the objects are of kind "Pod", not "ConfigMap"`
		b := kube.HTTP[*corev1.ConfigMap](server.Config(), kube.Resource{Version: "v1", Name: "pods"}, kube.Query{})
		expectFatal(t, b, message)

		w, err := b.Watch(t.Context(), source.WatchRequest{})
		must.OK(t, err)
		defer w.Close()
		_, err = w.Next()
		if failure, ok := errors.AsType[*source.Error](err); !ok || failure.Class != source.Fatal || !strings.Contains(err.Error(), message) {
			t.Errorf("the watch gave %v", err)
		}
	})
}

func TestTheDescriptionSaysAllThatSelectsObjectsAndFields(t *testing.T) {
	cfg := &rest.Config{Host: "http://127.0.0.1:1"} // never dialled
	seen := map[string]kube.Query{}
	describe := func(q kube.Query) string {
		return kube.HTTP[*corev1.Pod](cfg, pods, q).(source.Describer).Describe().Query
	}
	for _, q := range []kube.Query{
		{}, {Namespace: "a"}, {Name: "a"}, {Labels: "a=b"}, {Fields: "a=b"}, {Shard: kube.Shard{Count: 2}},
		{Shard: kube.Shard{Index: 1, Count: 2}}, {OmitManagedFields: true}, {Only: "spec"}, {Unshared: true},
	} {
		if other, twice := seen[describe(q)]; twice {
			t.Errorf("%+v and %+v have the same description", q, other)
		}
		seen[describe(q)] = q
	}
	if a, b := describe(kube.Query{Only: "status, spec,status"}), describe(kube.Query{Only: "spec,status"}); a != b {
		t.Errorf("the same paths are described as %q and as %q", a, b)
	}
}
