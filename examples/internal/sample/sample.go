// Package sample is what the sample programs have in common: the flags that choose
// a cluster, a logger, stopping at an interrupt, and the exit status.
package sample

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
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
)

// Main calls run with a context that ends at an interrupt, and exits with its result.
func Main(run func(ctx context.Context, args []string, stderr io.Writer) int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], os.Stderr)
	stop()
	os.Exit(status)
}

// A Program is the part of a sample that is its own.
type Program struct {
	// Flags has the program's name and its own flags. It must be made with flag.ContinueOnError.
	Flags *flag.FlagSet

	// Check, if set, judges the parsed flags. Its error counts as wrong usage.
	Check func() error

	// Work runs until it fails or the context of Run ends.
	Work func(*rest.Config, *zap.Logger) error
}

// Run returns the exit status: 0 after ctx has ended, 1 for a failure, and 2 for wrong usage.
func (p Program) Run(ctx context.Context, args []string, stderr io.Writer) int {
	var cluster kubestream.ConfigOptions
	p.Flags.SetOutput(stderr)
	p.Flags.StringVar(&cluster.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default as for kubectl)")
	p.Flags.StringVar(&cluster.Context, "context", "", "the `name` of the kubeconfig's context")
	fail := func(status int, err error) int {
		fmt.Fprintf(stderr, "%s: %v\n", p.Flags.Name(), err)
		return status
	}
	switch err := p.Flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2 // package flag has printed the reason
	case p.Flags.NArg() > 0:
		return fail(2, fmt.Errorf("unexpected argument %q", p.Flags.Arg(0)))
	case p.Check != nil:
		if err := p.Check(); err != nil {
			return fail(2, err)
		}
	}

	cfg, _, err := kubestream.LoadConfig(cluster)
	if err != nil {
		return fail(1, err)
	}
	cfg.QPS, cfg.Burst = 50, 100
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	log := zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(stderr)), zap.InfoLevel))
	if err := p.Work(cfg, log); err != nil && ctx.Err() == nil {
		return fail(1, err)
	}
	return 0
}
