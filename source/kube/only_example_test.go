package kube_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
)

// The objects are real pods, but only the listed fields are decoded.
func ExampleQuery_only() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	_, _ = server.Put(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web-0"},
		Spec:       corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "web", Image: "web:2"}}},
	})
	cfg := server.Config()

	q := kube.Query{Only: "metadata.labels,spec.containers.image,status.phase"}
	backend := kube.HTTP[*corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), q)

	s := kubestream.Pipeline(backend).Start(context.Background())
	defer s.Close()
	pod := (<-s.Events()).Object
	fmt.Printf("%s runs %q on node %q\n", pod.Name, pod.Spec.Containers[0].Image, pod.Spec.NodeName)
	// Output: web-0 runs "web:2" on node ""
}
