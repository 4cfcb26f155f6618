package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	exitOK = iota
	exitFailure
	exitUsage

	// These are for a wait. They are 128 plus the number of the signal, as in a shell.
	exitInterrupted = 130
	exitTerminated  = 143
)

// The causes with which SIGINT and SIGTERM end the program's context.
var (
	errInterrupted = errors.New("stopped by SIGINT")
	errTerminated  = errors.New("stopped by SIGTERM")
)

// An interruptedError is the end of a wait that was stopped by a signal. It must not look like success.
type interruptedError struct{ error }

// A usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A detailedError has more lines, which are printed under its message.
type detailedError struct {
	error
	details []string
}

// run is the whole program. args[0] is its name.
func run(ctx context.Context, args []string, c *console) int {
	program, args := strings.TrimSuffix(filepath.Base(args[0]), ".exe"), args[1:]
	if program == "kubectl_complete-stream" { // which kubectl runs to complete "kubectl stream"
		program, args = "kubectl-stream", slices.Concat([]string{cobra.ShellCompRequestCmd}, args)
	}
	root := newRoot(c, program == "kubectl-stream")
	root.SetArgs(args)

	// Whatever fails before a command starts is cobra's complaint about the command line.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	cmd, err := root.ExecuteContextC(ctx)

	_, usage := errors.AsType[usageError](err)
	interrupted, wasInterrupted := errors.AsType[interruptedError](err)
	switch {
	case wasInterrupted:
		c.notify("interrupted", strings.TrimPrefix(interrupted.Error(), context.Cause(ctx).Error()+": "))
		if errors.Is(context.Cause(ctx), errTerminated) {
			return exitTerminated
		}
		return exitInterrupted
	case err == nil, isClosedPipe(err), ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		return exitOK
	case usage || !started:
		problem := strings.Join(strings.Fields(err.Error()), " ") // cobra's suggestions take several lines
		fmt.Fprintf(c.err, "error: %s (see '%s --help')\n", escape(problem), cmd.CommandPath())
		return exitUsage
	}
	c.notify("error", err.Error()+advice(err))
	if detailed, ok := errors.AsType[detailedError](err); ok {
		for _, line := range detailed.details {
			fmt.Fprintf(c.err, "  %s\n", escape(line))
		}
	}
	return exitFailure
}

func newRoot(c *console, plugin bool) *cobra.Command {
	use, name := "kubestream", "kubestream"
	if plugin {
		use, name = "kubectl-stream", "kubectl stream"
	}
	root := &cobra.Command{
		Use:         use,
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: name},
		Short:       "Follow Kubernetes objects as one ordered stream of events",
		Long: `Follow Kubernetes objects as one ordered stream of events.

The stream survives outages, says when it is stale, and then prints only what has
changed, deletes included.`,
		Example: `  # See it work, with no cluster
  kubestream demo

  # Follow the ready pods of an application
  kubestream watch pods -n prod -l app=web --ready`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(c.out)
	root.SetErr(c.err)
	root.AddCommand(newWatch(c), newWait(c), newReplay(c), newDemo(c))
	for _, cmd := range append(root.Commands(), root) {
		cmd.Example = strings.ReplaceAll(cmd.Example, "kubestream ", name+" ")
	}
	return root
}

func version() string {
	release := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		release = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", release, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// oneArgument is cobra.ExactArgs(1) with errors that say what is wanted.
func oneArgument(wanted string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("got %d arguments: give %s", len(args), wanted)
		}
		return nil
	}
}
