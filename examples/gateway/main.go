// Gateway prints the routing table of a cluster as it changes. It joins Ingresses,
// Services, EndpointSlices and the TLS Secrets that the Ingresses name, and serves no traffic.
//
//	gateway [--namespace NAME] [--kubeconfig FILE] [--context NAME]
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/examples/internal/sample"
	"github.com/kubestream/kubestream/stream"
)

func main() { sample.Main(run) }

func run(ctx context.Context, args []string, stderr io.Writer) int {
	flags := flag.NewFlagSet("gateway", flag.ContinueOnError)
	namespace := flags.String("namespace", "", "follow only the namespace with this `name` (default all)")
	work := func(cfg *rest.Config, _ *zap.Logger) error { return printRoutes(ctx, cfg, *namespace, os.Stdout) }
	return sample.Program{Flags: flags, Work: work}.Run(ctx, args, stderr)
}

// printRoutes quotes all text that comes from the cluster.
func printRoutes(ctx context.Context, cfg *rest.Config, namespace string, out io.Writer) error {
	return routes(cfg, namespace).Each(ctx, func(ev stream.Event[route]) (err error) {
		switch r := ev.Object; ev.Type {
		case stream.Added, stream.Modified, stream.Deleted:
			_, err = fmt.Fprintf(out, "%s %q ingress=%q endpoints=%v certificate=%q problem=%q\n",
				ev.Type, ev.Key.Name, r.Ingress, r.Endpoints, r.Certificate, r.Problem)
		case stream.Stale, stream.Skipped:
			_, err = fmt.Fprintf(out, "%s %q\n", ev, ev.Err)
		case stream.Synced, stream.Unskipped:
			_, err = fmt.Fprintln(out, ev)
		}
		return err
	})
}
