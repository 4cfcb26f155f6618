// Command informer prints the pods that turn ready or unready, with client-go's informer. BenchmarkProcess runs it.
package main

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
	cfg, err := loader.ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	pods := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(cfg), 0).Core().V1().Pods().Informer()
	_, err = pods.AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: isReady,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { show("added", object) },
			DeleteFunc: func(object any) { show("deleted", object) },
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	pods.Run(nil)
}

func show(change string, object any) {
	if pod, ok := object.(*corev1.Pod); ok {
		fmt.Println(change, pod.Name, pod.Status.PodIP)
	}
}

func isReady(object any) bool {
	pod, ok := object.(*corev1.Pod)
	if !ok || pod.DeletionTimestamp != nil {
		return false
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
