// Command kubestream follows ready pods. It is built to be weighed against its twin, and never run.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
)

func main() {
	cfg, namespace, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	s := kubestream.ReadyPods(context.Background(), cfg, kube.Query{Namespace: namespace})
	for ev := range s.Events() {
		fmt.Println(ev.Type, ev.Key, ev.Object.IPs)
	}
	log.Fatal(s.Err())
}
