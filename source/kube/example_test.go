package kube_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
)

// The struct is the query: only the taints are decoded, and a projection keeps less still.
func ExampleHTTP() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	_, _ = server.Put(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n1"},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "draining"}}},
	})
	ctx, cfg := context.Background(), server.Config()

	type Node struct {
		Spec struct {
			Unschedulable bool           `json:"unschedulable"`
			Taints        []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	nodes := kube.Resource{Version: "v1", Name: "nodes"}
	backend := kube.HTTP[Node](cfg, nodes, kube.Query{})

	usable := source.Project(backend, func(n Node) bool {
		return !n.Spec.Unschedulable && len(n.Spec.Taints) == 0
	})

	for ev := range kubestream.Pipeline(usable).Start(ctx).All() {
		if ev.Type != stream.Added {
			break
		}
		fmt.Println(ev.Key, "usable:", ev.Object)
	}
	// Output: n1 usable: false
}

func ExampleTyped() {
	clientset := fake.NewClientset(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web-0", Labels: map[string]string{"app": "web"}},
	})

	backend := kube.Typed[*corev1.Pod](clientset.CoreV1().Pods("prod"), kube.Query{Labels: "app=web"})

	s := kubestream.Pipeline(backend).Start(context.Background())
	defer s.Close()
	fmt.Println(<-s.Events())
	fmt.Println(<-s.Events())
	// Output:
	// added prod/web-0
	// synced (listed)
}
