// Command ready prints the pods that turn ready or unready, from their summaries. BenchmarkProcess runs it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

func main() {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	s := kubestream.ReadyPods(context.Background(), cfg, kube.Query{})
	for ev := range s.Events() {
		if ev.Type == stream.Added || ev.Type == stream.Deleted {
			fmt.Println(ev.Type, ev.Key.Name, ev.Object.IPs)
		}
	}
	log.Fatal(s.Err())
}
