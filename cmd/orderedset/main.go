// Orderedset manages ordered sets of pods, as the StatefulSet controller does, for the
// resource that crd.yaml defines.
//
//	orderedset [--namespace NAME] [--kubeconfig FILE] [--context NAME]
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

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
	flags := flag.NewFlagSet("orderedset", flag.ContinueOnError)
	flags.SetOutput(stderr)
	namespace := flags.String("namespace", "", "the `name` of the namespace to manage (default all)")
	flags.StringVar(&cluster.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default as for kubectl)")
	flags.StringVar(&cluster.Context, "context", "", "the `name` of the kubeconfig's context")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0:
		fmt.Fprintf(stderr, "orderedset: unexpected argument %q\n", flags.Arg(0))
		return 2
	}

	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	log := zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(stderr)), zap.InfoLevel))
	cfg, _, err := kubestream.LoadConfig(cluster)
	if err == nil {
		cfg.QPS, cfg.Burst = 50, 100
		err = runController(ctx, cfg, *namespace, log)
	}
	if ctx.Err() != nil {
		return 0
	}
	fmt.Fprintln(stderr, "orderedset:", err)
	if apierrors.IsNotFound(err) {
		fmt.Fprintln(stderr, "Install the resource first: kubectl apply -f crd.yaml")
	}
	return 1
}
