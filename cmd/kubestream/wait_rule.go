package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	failOnForms = "condition=TYPE[=STATUS] or jsonpath={PATH}[=VALUE]"
	forForms    = "rollout, create, delete, " + failOnForms
)

// A goal is one value of --for.
type goal struct {
	kind string // as it was typed; empty for every kind
	what string
	rule readiness.Rule
}

func (g goal) is(word string) bool { return strings.EqualFold(g.what, word) }

var goalOfOneKind = regexp.MustCompile(`^([\w.-]+):(.*)$`)

// options reads the flags that say what to wait for. The rule is made later, when the kinds are known.
func (f *waitFlags) options(cmd *cobra.Command, named []readiness.Ref) (kubestream.WaitOptions, error) {
	opts := kubestream.WaitOptions{KeepTrying: f.keepTrying, FailFast: f.failFast, Once: f.timeout == 0 && cmd.Flags().Changed("timeout")}
	if err := f.parseGoals(); err != nil {
		return opts, err
	}
	opts.Gone = slices.ContainsFunc(f.goals, func(g goal) bool { return g.is("delete") })
	f.countsPods = cmd.Flags().Changed("ready")
	switch {
	case f.output != "text" && f.output != "json":
		return opts, usagef("-o %q is not a format: use text or json", f.output)
	case f.failFast < 0:
		return opts, usagef("--fail-fast needs a positive duration, as in --fail-fast=1m")
	case opts.Gone && (len(f.goals) > 1 || f.goals[0].kind != ""):
		return opts, usagef("--for delete is for all the objects, and cannot be combined with another --for")
	case !f.countsPods:
		return opts, nil
	case len(f.waitFor)+len(f.failOn)+len(f.files) > 0 || f.failFast > 0:
		return opts, usagef("--ready cannot be combined with -f, --for, --fail-on or --fail-fast")
	case f.ready < 0:
		return opts, usagef("give --ready N, the number of pods that must be ready")
	case !arePods(named):
		return opts, usagef("with --ready, wait is for pods; use --for, or select the pods with -l")
	}
	opts.Count, f.goals = &f.ready, []goal{{rule: readiness.PodReady()}}
	return opts, nil
}

// parseGoals reads the values of --for and --fail-on.
func (f *waitFlags) parseGoals() (err error) {
	for _, text := range f.waitFor {
		g := goal{what: text}
		if match := goalOfOneKind.FindStringSubmatch(text); match != nil {
			g.kind, g.what = match[1], match[2]
		}
		switch {
		case g.is("create"), g.is("delete"):
			g.rule = readiness.Exists()
		case g.is("rollout"):
			g.rule = readiness.Rollout()
		default:
			g.rule, err = parseRule("--for", g.what, forForms)
		}
		if err != nil {
			return err
		}
		f.goals = append(f.goals, g)
	}
	for _, text := range f.failOn {
		failure, err := parseRule("--fail-on", text, failOnForms)
		if err != nil {
			return err
		}
		f.failures = append(f.failures, failure)
	}
	return nil
}

// parseRule reads the forms that both flags have.
func parseRule(flag, text, forms string) (readiness.Rule, error) {
	if path, ok := strings.CutPrefix(text, "jsonpath="); ok {
		rule, err := readiness.JSONPath(path)
		if err != nil {
			return rule, usagef("%s %q is not valid: %w", flag, text, err)
		}
		return rule, nil
	}
	condition, isCondition := strings.CutPrefix(text, "condition=")
	name, status, hasStatus := strings.Cut(condition, "=")
	if !hasStatus {
		status = "True"
	}
	if !isCondition || name == "" || status == "" {
		return readiness.Rule{}, usagef("%s %q is not valid: use %s", flag, text, forms)
	}
	return readiness.Condition(name, status), nil
}

// rule gives each kind its own goals, or else the goals that name no kind.
func (f *waitFlags) rule(objects *placement) (readiness.Rule, error) {
	var general []goal
	special := map[groupKind][]goal{}
	for _, g := range f.goals {
		if g.kind == "" {
			general = append(general, g)
			continue
		}
		kinds, err := objects.kindsNamed(g.kind)
		if err != nil {
			return readiness.Rule{}, err
		}
		if !objects.isOpen && !slices.ContainsFunc(kinds, objects.has) {
			return readiness.Rule{}, usagef("--for %s:%s names a kind that none of the objects has", g.kind, g.what)
		}
		for _, kind := range kinds {
			special[kind] = append(special[kind], g)
		}
	}

	rule := allOf(general)
	for kind, goals := range special {
		rule = rule.ForKind(kind.Kind+"."+kind.Group, allOf(goals))
	}
	for _, failure := range f.failures {
		rule = rule.FailOn(failure)
	}
	for _, kind := range objects.kinds {
		goals := special[kind]
		if goals == nil {
			goals = general
		}
		if err := f.checkKind(kind, goals); err != nil {
			return rule, err
		}
	}
	return rule, nil
}

func allOf(goals []goal) readiness.Rule {
	if len(goals) == 0 {
		return readiness.Default()
	}
	rule := goals[0].rule
	for _, g := range goals[1:] {
		rule = rule.And(g.rule)
	}
	return rule
}

func (f *waitFlags) checkKind(kind groupKind, goals []goal) error {
	hasRollout := slices.Contains([]string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"}, kind.String())
	switch {
	case f.countsPods && kind.String() != "Pod": // a custom resource can take the short name "po" for itself
		return usagef("--ready is for pods, but on this server the name stands for %s; write pods in full", kind)
	case !hasRollout && slices.ContainsFunc(goals, func(g goal) bool { return g.is("rollout") }):
		return usagef("--for rollout is for Deployments, StatefulSets, DaemonSets and Jobs, not %s; without --for, each kind has its own rule", kind)
	default:
		return nil
	}
}
