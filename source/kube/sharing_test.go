package kube_test

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// copies counts how often one part of the objects is in memory.
func copies[T any](t *testing.T, b source.Backend[T], part func(T) any) int {
	t.Helper()
	items, err := list(t.Context(), b)
	must.OK(t, err)
	places := map[uintptr]bool{}
	for _, item := range items {
		places[reflect.ValueOf(part(item.Object)).Pointer()] = true
	}
	return len(places)
}

func TestThePodsOfOneWorkloadHaveTheirContainersInMemoryOnce(t *testing.T) {
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		const replicas = 10
		for i := range replicas - 1 {
			pod := fullPod(fmt.Sprint("web-", i))
			pod.Spec.NodeName = fmt.Sprint("node-", i)
			_, err := server.Put(pod)
			must.OK(t, err)
		}
		containers := func(p *corev1.Pod) any { return p.Spec.Containers }
		unshared := kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{Unshared: true})
		edited := source.Project(kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{}), func(p *corev1.Pod) *corev1.Pod {
			if p.Spec.Containers[0].LivenessProbe.PeriodSeconds++; p.Spec.Containers[0].LivenessProbe.PeriodSeconds != 6 {
				t.Errorf("%s has the edit of another pod", p.Name)
			}
			return p
		})
		got := [...]int{
			copies(t, kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{}), containers),
			copies(t, kube.HTTP[*unstructured.Unstructured](server.Config(), pods, kube.Query{}), func(u *unstructured.Unstructured) any {
				return u.Object["spec"].(map[string]any)["containers"]
			}),
			copies(t, edited, containers),
			copies(t, unshared, containers),
		}
		if want := [...]int{1, 1, replicas, replicas}; got != want {
			t.Errorf("got %v copies, want %v", got, want)
		}
	})
}

// acceptOf returns the Accept header of a list of T.
func acceptOf[T any](t *testing.T, q kube.Query) string {
	t.Helper()
	server := serverWith(t, 1)
	_, err := list(t.Context(), kube.HTTP[T](server.Config(), pods, q))
	must.OK(t, err)
	return server.Requests()[0].Accept
}

func TestTheServerIsAskedToDropManagedFieldsJustWhenTheyAreNotRead(t *testing.T) {
	type (
		labels struct {
			Metadata struct {
				Labels map[string]string `json:"labels"`
			} `json:"metadata"`
		}
		metadata struct {
			metav1.ObjectMeta `json:"metadata"`
		}
	)
	omit := kube.Query{OmitManagedFields: true}
	for name, test := range map[string]struct {
		accept string
		drops  bool
	}{
		"whole":                 {acceptOf[*corev1.Pod](t, kube.Query{}), false},
		"unstructured":          {acceptOf[*unstructured.Unstructured](t, kube.Query{}), false},
		"all metadata":          {acceptOf[metadata](t, kube.Query{}), false},
		"a path into them":      {acceptOf[*corev1.Pod](t, kube.Query{Only: "metadata.managedFields.manager"}), false},
		"omitted":               {acceptOf[*corev1.Pod](t, omit), true},
		"omitted, unstructured": {acceptOf[*unstructured.Unstructured](t, omit), true},
		"omitted, metadata":     {acceptOf[*metav1.PartialObjectMetadata](t, omit), true},
		"other paths":           {acceptOf[*corev1.Pod](t, kube.Query{Only: "spec"}), true},
		"other fields":          {acceptOf[labels](t, kube.Query{}), true},
	} {
		for choice := range strings.SplitSeq(test.accept, ",") {
			if strings.Contains(choice, ";drop=metadata.managedFields") != test.drops {
				t.Errorf("%s: got %s", name, test.accept)
			}
		}
	}
}

// Editing a delivered object breaks the contract. Even so, the edit must not reach objects that are decoded later.
func TestAnEditOfADeliveredObjectIsNotHandedOn(t *testing.T) {
	inBothFormats(t, func(t *testing.T, server *kubetest.Server) {
		backend := kube.HTTP[*corev1.Pod](server.Config(), pods, kube.Query{})
		edited := onlyItem(t, backend).Object
		image := edited.Spec.Containers[0].Image
		edited.Spec.Containers[0].Image, edited.Labels["edited"] = "edited", "true"
		must.Get(server.Put(fullPod("web-new")))
		for _, item := range must.Get(list(t.Context(), backend)) {
			if p := item.Object; p.Spec.Containers[0].Image != image || p.Labels["edited"] != "" {
				t.Errorf("%s has what the server never had", p.Name)
			}
		}
		runtime.KeepAlive(edited)
	})
}
