package informer_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/contrib/informer"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
)

func Example() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := server.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-0"}, Spec: corev1.PodSpec{NodeName: "n1"}}); err != nil {
		log.Fatal(err)
	}
	cfg := server.Config()
	ctx, cancel := context.WithCancel(context.Background())

	factory := informer.NewFactory(kubernetes.NewForConfigOrDie(cfg), time.Hour, informers.WithNamespace("default"))
	pods := factory.Core().V1().Pods().Lister()

	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	if pod, err := pods.Pods("default").Get("web-0"); err == nil {
		fmt.Println(pod.Name, pod.Spec.NodeName)
	}
	cancel()
	factory.Shutdown()
	server.Close()
	// Output: web-0 n1
}

func ExampleSource() {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	factory := informer.NewFactory(kubernetes.NewForConfigOrDie(cfg), time.Hour)

	factory.InformerFor(&corev1.Pod{}, informer.Source{
		Config:   cfg,
		Resource: kube.ResourceOf(&corev1.Pod{}),
		Query:    kube.Query{Only: "metadata.labels,spec.nodeName,status.conditions"},
	}.Func())
}
