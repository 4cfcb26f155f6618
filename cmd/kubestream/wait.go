package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

var errTimedOut = errors.New("timed out")

type waitFlags struct {
	selection
	ready           int
	waitFor, failOn []string
	timeout         time.Duration
}

func newWait(c *console) *cobra.Command {
	var f waitFlags
	cmd := &cobra.Command{
		Use:   "wait RESOURCE[/NAME] (--for WHAT | --ready N)",
		Short: "Wait for a rollout, a condition, a field, or a number of ready pods",
		Long: `Wait until every selected object meets --for, or until N of the selected pods are ready.

It judges the objects that exist now, so it follows replacements, and objects that have
not been created yet. It survives a restart of the API server, and never judges a stale view.

It exits 0 only when the wait is over. It exits 1 on a timeout, or as soon as a rollout or
a Job has failed, and says why. It exits 130 or 143 when it is interrupted.`,
		Example: `  # A rollout, within five minutes
  kubestream wait deploy/web --for rollout --timeout 5m

  # The forms of kubectl wait
  kubestream wait job/migrate --for condition=Complete --fail-on condition=Failed
  kubestream wait svc/web --for 'jsonpath={.status.loadBalancer.ingress}'
  kubestream wait pods -l app=web --for delete

  # An object whose CRD may not be installed yet
  kubestream wait widget/a --for create --keep-trying

  # Three ready pods
  kubestream wait pods -n prod -l app=web --ready 3 --timeout 2m`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 && !strings.Contains(args[0]+args[1], "/") {
				return nil // RESOURCE NAME, as kubectl takes it
			}
			return oneArgument("one resource or one object, as in pods or deploy/web")(cmd, args)
		},
		ValidArgsFunction: f.completeResource,
		RunE: func(cmd *cobra.Command, args []string) error {
			resource := strings.Join(args, "/")
			g, err := f.goal(resource, cmd.Flags().Changed("ready"))
			if err != nil {
				return err
			}
			err = f.wait(cmd.Context(), c, resource, g)
			if err != nil && cmd.Context().Err() != nil {
				return interruptedError{err}
			}
			return err
		},
	}
	f.bind(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.waitFor, "for", nil, "`WHAT` to wait for: "+forForms+"; may be repeated")
	flags.StringArrayVar(&f.failOn, "fail-on", nil, "exit 1 as soon as an object meets `WHAT`: "+failOnForms+"; may be repeated")
	flags.IntVar(&f.ready, "ready", 0, "the number `N` of pods that must be ready; 0 waits until none is")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after `D`, such as 90s or 5m (default: never)")
	flags.Bool("all", false, "accepted as in kubectl wait; without a name or a selector, all objects are selected anyway")
	complete(cmd, "for", func() []string { return []string{"rollout", "create", "delete", "condition=", "jsonpath="} })
	complete(cmd, "fail-on", func() []string { return []string{"condition=", "jsonpath="} })
	return cmd
}

func (f *waitFlags) goal(resource string, countsPods bool) (goal, error) {
	switch {
	case f.timeout < 0:
		return nil, usagef("--timeout must not be negative")
	case countsPods && len(f.waitFor)+len(f.failOn) > 0:
		return nil, usagef("--ready cannot be combined with --for or --fail-on")
	case len(f.waitFor) > 0:
		return parseGoal(f.waitFor, f.failOn)
	case !countsPods || f.ready < 0:
		return nil, usagef("give --ready N, the number of pods that must be ready, or --for with %s", forForms)
	case !isPods(resource):
		return nil, usagef("with --ready, wait is for pods, not %q; use --for, or select the pods with -l", resource)
	default:
		return podCount{f.ready}, nil
	}
}

func (f *waitFlags) wait(ctx context.Context, c *console, resource string, g goal) error {
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("%w after %v", errTimedOut, f.timeout))
		defer cancel()
	}
	t, err := f.resolve(ctx, c, resource)
	if err != nil {
		return err
	}
	return (&waiter{console: c, target: t, goal: g, keepTrying: f.keepTrying}).run(ctx)
}
