package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/audit"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// These are the library's limits. They are checked here too, so that a smaller value is a usage error.
const (
	leastStallTimeout = 2 * time.Second
	leastAudit        = 100 * time.Millisecond
)

type watchFlags struct {
	selection
	viewFlags
	deliveryFlags
	stallTimeout, audit time.Duration
}

func newWatch(c *console) *cobra.Command {
	var f watchFlags
	cmd := &cobra.Command{
		Use:   "watch (RESOURCE[,RESOURCE...] [NAME...] | RESOURCE/NAME... | -f FILE)",
		Short: "Print the events of some kinds or objects",
		Long: `Print the objects, then SYNCED, then every change.

If the server is lost, STALE says why. When it returns, only the differences are printed,
and then SYNCED again. RESOURCE is spelled as for kubectl: po, Pod, deployments.apps, or a
category such as all. '*' is every kind. With several kinds, a CRD that is installed later joins.`,
		Example: `  # The ready pods of an application, with their addresses
  kubestream watch pods -n prod -l app=web --ready

  # A rollout, as it happens
  kubestream watch deploy,rs,po -l app=web

  # The objects of a manifest
  kubestream watch -f app.yaml

  # Who keeps changing a Deployment, and what exactly
  kubestream watch deploy/web --diff --ignore status

  # Only changes of image or of one label, in two namespaces
  kubestream watch deploy -n prod -n staging --on spec.template.spec.containers.image \
      --on metadata.labels.app.kubernetes.io/version

  # The namespaces of one team, in two clusters
  kubestream watch pods --namespace-selector team=shop --context east --context west

  # JSON lines; the next run prints only what has changed since this one
  kubestream watch configmaps -A -o json --checkpoint configmaps.state

  # Post each new change to a webhook, and miss none across restarts
  kubestream watch deploy --checkpoint sent.state --from-now --exec curl -- -fsS --json @- "$WEBHOOK"`,
		ValidArgsFunction: f.completeResource,
		RunE: func(cmd *cobra.Command, args []string) error {
			args, err := f.parseDelivery(cmd, args, &f.viewFlags)
			if err != nil {
				return err
			}
			typed, err := f.parseArguments(args)
			if err != nil {
				return err
			}
			if err := f.check(typed); err != nil {
				return err
			}
			ctx, cancel := c.whileRead(cmd.Context())
			defer cancel()
			inFiles, err := readInput(ctx, c, f.files, f.recursive)
			if err != nil {
				return err
			}
			if f.ready {
				return watch(ctx, c, &f, typed, readyPods)
			}
			return watch(ctx, c, &f, append(typed, inFiles...), wholeObjects)
		},
	}
	f.selection.bind(cmd)
	f.bindFiles(cmd)
	f.viewFlags.bind(cmd)
	f.bindDelivery(cmd)
	flags := cmd.Flags()
	flags.DurationVar(&f.stallTimeout, "stall-timeout", 80*time.Second, "go STALE and reconnect once the server has been silent for `D`")
	flags.DurationVar(&f.audit, "audit", 0, "about every `D`, compare the view with the server, and repair it")
	return cmd
}

func (f *watchFlags) check(typed []readiness.Ref) error {
	switch {
	case f.ready && (!arePods(typed) || len(f.files) > 0):
		return usagef("--ready is for pods only: leave it out, or use --on")
	case len(f.files) > 0 && f.namespaceLabels != "":
		return usagef("-f cannot be combined with --namespace-selector")
	case len(f.files) > 0 && len(typed) > 0 && typed[0].Name == "":
		return usagef("-f can be combined with named objects, as in deploy/web, but not with a whole kind")
	case f.stallTimeout < leastStallTimeout:
		return usagef("--stall-timeout must be at least %v", leastStallTimeout)
	case f.audit != 0 && f.audit < leastAudit:
		return usagef("--audit must be at least %v", leastAudit)
	}
	return f.viewFlags.check()
}

func (s *selection) completeResource(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	sites, err := s.load()
	if len(args) > 0 || err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), serverTimeout)
	defer cancel()
	kinds, _ := kubestream.FindKinds(ctx, sites[0].config, "*") // completion has no use for errors
	var names []string
	for _, kind := range kinds {
		names = append(names, kind.String())
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func watch[T any](ctx context.Context, c *console, f *watchFlags, refs []readiness.Ref, newView func(*viewFlags) (view[T], error)) error {
	v, err := newView(&f.viewFlags)
	if err != nil {
		return err
	}
	t, err := f.resolve(ctx, c, refs)
	if err == nil && f.ready {
		err = t.requirePods()
	} else if err == nil {
		err = t.checkPaths(ctx, f.on)
	}
	if err != nil {
		return err
	}
	if !f.keepTrying {
		for _, s := range t.sites {
			awaitRoles(s.config)
		}
	}

	// Text output shows outages itself. JSON usually goes into a pipe, so its outages are also
	// logged to standard error, from the first sync on.
	logLevel := zap.NewAtomicLevelAt(zap.FatalLevel)
	opts := kubestream.Options[T]{StallTimeout: f.stallTimeout, KeepTrying: f.keepTrying, Logger: newLogger(c.err, logLevel)}
	saved := newCheckpoint[T](f, t)
	opts.Checkpoint = saved
	events := follow(t, func(config *rest.Config, kind kube.Resource, query kube.Query) stream.Pipeline[T] {
		b := v.backend(config, kind, query)
		p := v.filter(kubestream.Pipeline(b, opts))
		if f.audit == 0 {
			return v.distinct(p)
		}
		log := newLogger(c.err, zap.InfoLevel)
		if describer, ok := b.(source.Describer); ok {
			log = log.With(zap.String("of", describer.Describe().Name))
		}
		return v.distinct(audit.Periodic(p, b, f.audit, audit.Options[T]{Keep: v.keep, Logger: log}))
	})

	f.layout = t.layout()
	show := newPrinter(c, v, &f.viewFlags, liveClock())
	if f.exec != "" {
		show = newExecutor(ctx, c, v, f)
	}
	if !f.keepTrying {
		show = failIfAllRefused(show)
	}
	synced := map[string]bool{}
	handle := func(ev stream.Event[T]) error {
		switch {
		case ev.Type == stream.Synced:
			synced[ev.Key.Origin] = true
			if f.output == "json" && ev.Health.Usable() {
				logLevel.SetLevel(zap.InfoLevel)
			}
		case ev.Type == stream.Stale && !synced[ev.Key.Origin] && source.ClassOf(ev.Err) == source.Expired:
			return nil // the checkpoint's cursor is too old, which is routine: the list follows
		case ev.Type == stream.Modified && v.equal != nil && v.equal(ev.Old, ev.Object):
			return nil // a restart reports the changes that Distinct had left out
		}
		return show(ev)
	}
	return deliver(ctx, saved, events, handle)
}

// label is the whole selection. Checkpoints store it, so its spelling must not change.
func (f *watchFlags) label(t *target) string {
	label := t.String()
	add := func(flag string, values ...string) {
		for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
			if value != "" {
				label += fmt.Sprintf(" %s %s", flag, value)
			}
		}
	}
	for _, s := range t.sites {
		add("--context", s.name)
		if len(t.kinds) == 1 && t.kinds[0].ClusterScoped {
			continue
		}
		add("-n", s.namespaces.Names...)
		add("--namespace-selector", s.namespaces.Labels)
	}
	add("-l", t.query.Labels)
	add("--field-selector", t.query.Fields)
	add("--on", f.on...)
	add("--ignore", f.ignore...)
	if f.ready {
		label += " --ready"
	}
	return label
}
