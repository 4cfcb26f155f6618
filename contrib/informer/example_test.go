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
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/contrib/informer"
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

func ExampleUse() {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	factory := informer.NewFactory(kubernetes.NewForConfigOrDie(cfg), time.Hour)

	informer.Use(factory.Core().V1().Pods(), informer.Options{Only: "metadata.labels,spec.nodeName,status.conditions"})
	informer.Use(factory.Core().V1().Nodes(), informer.Options{Share: true})
}

func ExampleNewListWatch() {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	clientset, store := kubernetes.NewForConfigOrDie(cfg), cache.NewStore(cache.MetaNamespaceKeyFunc)

	lw := informer.NewListWatch(clientset.CoreV1().Pods("prod"), func(opts *metav1.ListOptions) { opts.LabelSelector = "app=web" })
	reflector := cache.NewReflector(lw, &corev1.Pod{}, store, 0)

	reflector.RunWithContext(context.Background())
}
