package ctrlcache_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/source/kubetest"
)

func ExampleConfigure() {
	server, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	web := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web-0"}, Spec: corev1.PodSpec{NodeName: "n1", Hostname: "web"}}
	if _, err := server.Put(web); err != nil {
		log.Fatal(err)
	}

	cfg, options := server.Config(), ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}}

	mgr, err := ctrl.NewManager(cfg, ctrlcache.Configure(options, ctrlcache.Options{
		Only: map[client.Object][]string{
			&corev1.Pod{}: {"metadata.labels", "spec.nodeName", "status.conditions"},
		},
	}))
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	mgr.GetCache().WaitForCacheSync(ctx)

	var pod corev1.Pod
	if err := mgr.GetClient().Get(ctx, client.ObjectKeyFromObject(web), &pod); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("node %q, hostname %q\n", pod.Spec.NodeName, pod.Spec.Hostname)
	fmt.Println("update refused:", errors.Is(mgr.GetClient().Update(ctx, &pod), ctrlcache.ErrPartialObject))

	cancel()
	<-stopped
	server.Close()
	// Output:
	// node "n1", hostname ""
	// update refused: true
}
