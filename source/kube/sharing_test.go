package kube_test

import (
	"fmt"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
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
