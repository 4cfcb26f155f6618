package main

import (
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

// options reads the flags that say what to wait for.
func (f *waitFlags) options(cmd *cobra.Command, named []readiness.Ref) (kubestream.WaitOptions, error) {
	opts := kubestream.WaitOptions{
		Gone: f.waitsFor("delete"), KeepTrying: f.keepTrying,
		Once: f.timeout == 0 && cmd.Flags().Changed("timeout"),
	}
	var err error
	switch {
	case opts.Gone && len(f.waitFor) > 1:
		err = usagef("--for delete cannot be combined with another --for, since they must all hold at once")
	case !cmd.Flags().Changed("ready"):
		opts.Rule, err = parseRules(f.waitFor, f.failOn)
	case len(f.waitFor)+len(f.failOn)+len(f.files) > 0:
		err = usagef("--ready cannot be combined with -f, --for or --fail-on")
	case f.ready < 0:
		err = usagef("give --ready N, the number of pods that must be ready")
	case slices.ContainsFunc(named, func(ref readiness.Ref) bool { return !isPods(ref.Kind) }):
		err = usagef("with --ready, wait is for pods; use --for, or select the pods with -l")
	default:
		opts.Rule, opts.Count, f.countsPods = readiness.PodReady(), &f.ready, true
	}
	return opts, err
}

func (f *waitFlags) waitsFor(word string) bool {
	return slices.ContainsFunc(f.waitFor, func(text string) bool { return strings.EqualFold(text, word) })
}

// parseRules reads the values of --for and --fail-on.
func parseRules(waitFor, failOn []string) (readiness.Rule, error) {
	all := readiness.Default()
	for i, text := range waitFor {
		var rule readiness.Rule
		switch strings.ToLower(text) {
		case "create", "delete":
			rule = readiness.Exists()
		case "rollout":
			rule = readiness.Rollout()
		default:
			var err error
			if rule, err = parseRule("--for", text, forForms); err != nil {
				return all, err
			}
		}
		if i > 0 {
			rule = all.And(rule)
		}
		all = rule
	}
	for _, text := range failOn {
		failure, err := parseRule("--fail-on", text, failOnForms)
		if err != nil {
			return all, err
		}
		all = all.FailOn(failure)
	}
	return all, nil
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
