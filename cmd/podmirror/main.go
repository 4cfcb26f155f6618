// Podmirror mirrors the pods bound to one node into a provider, as a virtual kubelet
// does. Its sample provider keeps one file for each pod in a folder.
//
//	podmirror --node NAME [--dir FOLDER] [--kubeconfig FILE] [--context NAME]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubestream/kubestream"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], os.Stderr)
	stop()
	os.Exit(status)
}

// run returns the exit status: 0 after an interrupt, 1 for a failure, 2 for wrong usage.
func run(ctx context.Context, args []string, stderr io.Writer) int {
	var cluster kubestream.ConfigOptions
	flags := flag.NewFlagSet("podmirror", flag.ContinueOnError)
	flags.SetOutput(stderr)
	node := flags.String("node", "", "the `name` of the node whose pods to mirror (required)")
	dir := flags.String("dir", "", "the `folder` for this node's pods (default pods-NODE)")
	flags.StringVar(&cluster.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default as for kubectl)")
	flags.StringVar(&cluster.Context, "context", "", "the `name` of the kubeconfig's context")

	fail := func(status int, format string, args ...any) int {
		fmt.Fprintf(stderr, "podmirror: "+format+"\n", args...)
		return status
	}
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0:
		return fail(2, "unexpected argument %q", flags.Arg(0))
	case *node == "":
		return fail(2, "--node is required")
	case len(validation.IsDNS1123Subdomain(*node)) > 0:
		return fail(2, "--node %q is not a valid name for a node", *node)
	}

	cfg, _, err := kubestream.LoadConfig(cluster)
	if err != nil {
		return fail(1, "%v", err)
	}
	cfg.QPS, cfg.Burst = 50, 100
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	log := zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(stderr)), zap.InfoLevel))

	provider, err := openFolder(cmp.Or(*dir, "pods-"+*node), log)
	if err == nil {
		err = runMirror(ctx, cfg, *node, provider, log)
	}
	if ctx.Err() != nil {
		return 0
	}
	return fail(1, "%v", err)
}
