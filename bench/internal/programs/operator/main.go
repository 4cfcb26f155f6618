// Command operator prints the pods that turn ready or unready, from a reconciler. With -bridge its cache
// runs on kubestream. BenchmarkProcess runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubestream/kubestream/bench/internal/manager"
	"github.com/kubestream/kubestream/contrib/ctrlcache"
	"github.com/kubestream/kubestream/stream/pod"
)

func main() {
	bridge := flag.Bool("bridge", false, "run the cache on kubestream")
	flag.Parse()
	var opts ctrl.Options
	if *bridge {
		opts.NewCache = ctrlcache.New
	}
	mgr, err := manager.New(ctrl.GetConfigOrDie(), opts)
	if err != nil {
		log.Fatal(err)
	}

	ready, change := map[string]bool{}, map[bool]string{true: "added", false: "deleted"}
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(reconcile.AsReconciler(mgr.GetClient(),
		printer(func(p *corev1.Pod) {
			if is := pod.IsReady(p); is != ready[p.Name] {
				ready[p.Name] = is
				fmt.Println(change[is], p.Name, p.Status.PodIP)
			}
		})))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(mgr.Start(context.Background()))
}

type printer func(*corev1.Pod)

func (show printer) Reconcile(_ context.Context, p *corev1.Pod) (ctrl.Result, error) {
	show(p)
	return ctrl.Result{}, nil
}
