package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	// checkTimeout is how long the server may take to answer the one check of --timeout 0.
	checkTimeout = 30 * time.Second
	// troubleTime is the value of --fail-fast if it is given none.
	troubleTime = 30 * time.Second
)

var errTimedOut = errors.New("timed out")

type waitFlags struct {
	selection
	ready           int
	waitFor, failOn []string
	exclude         []string
	failFast        time.Duration
	timeout         time.Duration
	output          string

	// These are made from the flags.
	countsPods bool // --ready is given
	goals      []goal
	failures   []readiness.Rule
}

func newWait(c *console) *cobra.Command {
	var f waitFlags
	cmd := &cobra.Command{
		Use:   "wait (-f FILE | RESOURCE[/NAME]...) [--for WHAT | --ready N]",
		Short: "Wait for a whole deploy, a rollout, a condition, a field, or a number of ready pods",
		Long: `Wait until all the objects are ready at the same moment, or until they meet --for.

Without --for, workloads must have rolled out, Jobs have completed, claims be bound, CRDs be
established, load balancers have an address, and custom resources show neither work nor a fault.
Anything else must exist, except a Helm hook.

It waits for objects and CRDs that do not exist yet, survives a restart of the API server, and
never judges a stale view. It exits 0 only when the wait is over. It exits 1 on a timeout, or as
soon as an object has failed, and says why. It exits 130 or 143 when it is interrupted.`,
		Example: `  # Everything in a manifest, within five minutes
  kubectl apply -f app.yaml && kubestream wait -f app.yaml --timeout 5m
  helm template . | kubestream wait -f -

  # In a pipeline: without one Job, with another goal for one kind, and with a report in JSON
  kubestream wait -f app.yaml --exclude job/seed --for svc:create --fail-fast -o json

  # Several objects
  kubestream wait deploy/web deploy/api job/migrate

  # The forms of kubectl wait
  kubestream wait deploy/web --for condition=Available
  kubestream wait svc/web --for 'jsonpath={.status.loadBalancer.ingress}'
  kubestream wait pods -l app=web --for delete

  # Three ready pods
  kubestream wait pods -n prod -l app=web --ready 3 --timeout 2m`,
		ValidArgsFunction: f.completeResource,
		RunE: func(cmd *cobra.Command, args []string) error {
			named, err := f.parseArguments(args)
			if err != nil {
				return err
			}
			opts, err := f.options(cmd, named)
			if err != nil {
				return err
			}
			err = f.wait(cmd.Context(), c, named, opts)
			if err != nil && cmd.Context().Err() != nil {
				return interruptedError{err}
			}
			return err
		},
	}
	f.bind(cmd)
	f.bindFiles(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.waitFor, "for", nil, "`WHAT` to wait for: "+forForms+"; KIND:WHAT is for one kind; may be repeated")
	flags.StringArrayVar(&f.failOn, "fail-on", nil, "exit 1 as soon as an object meets `WHAT`: "+failOnForms+"; may be repeated")
	flags.DurationVar(&f.failFast, "fail-fast", 0, "exit 1 once a new pod has been unable to start, or has kept crashing, for `D`")
	flags.Lookup("fail-fast").NoOptDefVal = troubleTime.String()
	flags.StringSliceVar(&f.exclude, "exclude", nil, "leave out the objects of `KIND[/NAME]`; may be repeated")
	flags.StringVarP(&f.output, "output", "o", "text", "the `FORMAT` of the final report: text or json")
	flags.IntVar(&f.ready, "ready", 0, "the number `N` of pods that must be ready; 0 waits until none is")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after `D`, such as 90s or 5m; 0 checks once (default: never)")
	flags.Bool("all", false, "accepted as in kubectl wait; without a name or a selector, all objects are selected anyway")
	complete(cmd, "for", func() []string { return []string{"rollout", "create", "delete", "condition=", "jsonpath="} })
	complete(cmd, "output", func() []string { return []string{"text", "json"} })
	complete(cmd, "fail-on", func() []string { return []string{"condition=", "jsonpath="} })
	return cmd
}

func (f *waitFlags) wait(ctx context.Context, c *console, named []readiness.Ref, opts kubestream.WaitOptions) error {
	ctx, cancel := within(ctx, f.timeout)
	defer cancel()
	inFiles, err := readInput(ctx, c, f.files, f.recursive)
	if err != nil {
		return err
	}
	objects, err := f.locate(ctx, c, append(named, inFiles...))
	if err != nil {
		return err
	}
	opts.Rule, err = f.rule(objects)
	if err != nil {
		return err
	}
	if opts.Once {
		ctx, cancel = within(ctx, checkTimeout)
		defer cancel()
	}

	opts.Clusters, opts.Exclude = objects.clusters, objects.excludes
	opts.Progress = func(line string) { fmt.Fprintln(c.err, shorten(escape(line), lineWidth)) }
	statuses, err := kubestream.Wait(ctx, opts.Clusters[""], objects.refs, opts)
	var report []byte
	if f.output == "json" {
		report = jsonLines(statuses)
	} else if err == nil {
		report = []byte(success(statuses, objects, opts))
	}
	// A failure must not be hidden by a closed pipe, which counts as success.
	written := c.write(report)
	switch {
	case err == nil:
		return written
	case ctx.Err() != nil, errors.Is(err, readiness.ErrNotReady):
		return detailedError{err, obstacles(statuses, opts)}
	default:
		return fmt.Errorf("%w%s", err, howToLeaveOut(statuses))
	}
}

// within sets no limit unless the timeout is positive.
func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", errTimedOut, timeout))
}
