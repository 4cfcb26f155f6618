// Command whole prints the pods that turn ready or unready, from whole pods. BenchmarkProcess runs it.
package main

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

func main() {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	backend := kube.HTTP[*corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), kube.Query{})
	s := pod.Ready(kubestream.Pipeline(backend)).Start(context.Background())
	for ev := range s.Events() {
		if ev.Type == stream.Added || ev.Type == stream.Deleted {
			fmt.Println(ev.Type, ev.Key.Name, ev.Object.Status.PodIP)
		}
	}
	log.Fatal(s.Err())
}
