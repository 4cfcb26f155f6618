package kubetest_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
)

func Example() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	if _, err := server.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web-0"}}); err != nil {
		log.Panic(err)
	}
	pods := corev1client.NewForConfigOrDie(server.Config()).Pods("prod")

	lift := server.Inject(kubetest.Fault{Code: 403, Verb: kubetest.List})
	_, err = pods.List(context.Background(), metav1.ListOptions{})
	fmt.Println(err)

	lift()
	list, err := pods.List(context.Background(), metav1.ListOptions{})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(list.Items[0].Name, "after", len(server.Requests()), "requests")
	// Output:
	// pods is forbidden: User "kubetest" cannot list resource "pods" in API group "" in the namespace "prod"
	// web-0 after 2 requests
}
