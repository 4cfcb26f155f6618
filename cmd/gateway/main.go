// Gateway prints the routing table of a cluster as it changes. It joins Ingresses,
// Services, EndpointSlices and the TLS Secrets that the Ingresses name, and serves no traffic.
//
//	gateway [--namespace NAME] [--kubeconfig FILE] [--context NAME]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream"
)

func main() {
	var cluster kubestream.ConfigOptions
	namespace := flag.String("namespace", "", "follow only the namespace with this `name` (default all)")
	flag.StringVar(&cluster.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default as for kubectl)")
	flag.StringVar(&cluster.Context, "context", "", "the `name` of the kubeconfig's context")
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "gateway: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, cluster, *namespace, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

// run prints until ctx ends, which is no failure. Text from the cluster is quoted.
func run(ctx context.Context, cluster kubestream.ConfigOptions, namespace string, out io.Writer) error {
	cfg, _, err := kubestream.LoadConfig(cluster)
	if err != nil {
		return err
	}
	err = routes(cfg, namespace).Each(ctx, func(ev stream.Event[route]) (err error) {
		switch r := ev.Object; ev.Type {
		case stream.Added, stream.Modified, stream.Deleted:
			_, err = fmt.Fprintf(out, "%s %q ingress=%q endpoints=%v certificate=%q problem=%q\n",
				ev.Type, ev.Key.Name, r.Ingress, r.Endpoints, r.Certificate, r.Problem)
		case stream.Stale, stream.Skipped:
			_, err = fmt.Fprintf(out, "%s %q\n", ev, ev.Err)
		case stream.Synced:
			_, err = fmt.Fprintln(out, ev)
		}
		return err
	})
	if errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}
