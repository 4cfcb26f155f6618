// Readypods prints the addresses of the ready pods that match a label selector, as they come and go.
// It finds the cluster and the namespace as kubectl does, and runs until it is interrupted.
//
//	readypods [--kubeconfig FILE] [--namespace NAME] [--selector app=web]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig `file` (default as for kubectl)")
	namespace := flag.String("namespace", "", "the `name` of the namespace (default that of the context)")
	selector := flag.String("selector", "", "a label `selector`, such as app=web (default every pod)")
	flag.Parse()

	cfg, defaultNamespace, err := kubestream.LoadConfig(kubestream.ConfigOptions{Kubeconfig: *kubeconfig})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = printReadyPods(ctx, cfg, kube.Query{Namespace: cmp.Or(*namespace, defaultNamespace), Labels: *selector}, os.Stdout)
	if ctx.Err() == nil {
		log.Fatal(err)
	}
	stop()
}

func printReadyPods(ctx context.Context, cfg *rest.Config, q kube.Query, out io.Writer) error {
	s := kubestream.ReadyPods(ctx, cfg, q)
	defer s.Close()
	for ev := range s.Events() {
		switch ev.Type {
		case stream.Added, stream.Modified: // it has become ready, or has changed
			fmt.Fprintln(out, "ready", ev.Key, ev.Object.IPs)
		case stream.Deleted: // it is unready, terminating or gone
			fmt.Fprintln(out, "gone", ev.Key)
		case stream.Synced: // after the first pods, and after each recovery
			fmt.Fprintln(out, "in sync")
		case stream.Stale: // the stream reconnects by itself
			fmt.Fprintf(out, "stale: %q\n", ev.Err)
		}
	}
	return s.Err()
}
