package kube_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The bridges keep no table of objects, so only this tells them an addition from a modification.
func TestAWatchSaysWhichObjectsAreNew(t *testing.T) {
	server := serverWith(t, 1)
	backend := kube.HTTP[*corev1.Pod](server.Config(), kube.ResourceOf(&corev1.Pod{}), kube.Query{})
	watcher := must.Get(backend.Watch(t.Context(), source.WatchRequest{Cursor: server.Version()}))
	defer watcher.Close()
	for _, node := range []string{"first", "second"} {
		must.Get(server.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: corev1.PodSpec{NodeName: node}}))
		if item := must.Get(watcher.Next()); item.Created != (node == "first") {
			t.Errorf("the %s write has Created %t", node, item.Created)
		}
	}
}
