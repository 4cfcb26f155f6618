package main

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/stream/readiness"
)

const (
	failOnForms = "condition=TYPE[=STATUS] or jsonpath={PATH}[=VALUE]"
	forForms    = "rollout, create, delete, " + failOnForms
)

// parseGoal reads the values of --for and --fail-on.
func parseGoal(waitFor, failOn []string) (goal, error) {
	var g allReady
	for _, text := range failOn {
		rule, err := parseRule("--fail-on", text, failOnForms)
		if err != nil {
			return nil, err
		}
		g.failOn = append(g.failOn, rule)
	}
	for i, text := range waitFor {
		var rule readiness.Rule
		switch strings.ToLower(text) {
		case "delete":
			if len(waitFor) > 1 {
				return nil, usagef("--for delete cannot be combined with another --for, since they must all hold at once")
			}
			return &allGone{failOn: g.failOn}, nil
		case "create":
			rule = existence()
		case "rollout":
			rule, g.rollout = readiness.Rollout(), true
		default:
			var err error
			if rule, err = parseRule("--for", text, forForms); err != nil {
				return nil, err
			}
		}
		if i > 0 {
			rule = g.rule.And(rule)
		}
		g.rule = rule
	}
	return g, nil
}

// parseRule reads the forms that both flags have.
func parseRule(flag, text, forms string) (readiness.Rule, error) {
	if path, ok := strings.CutPrefix(text, "jsonpath="); ok {
		rule, err := jsonPathRule(path)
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

// existence is met by every object. Its reason tells a wait for deletion what holds the object up.
func existence() readiness.Rule {
	return readiness.Rule{
		Fields: []string{"metadata.deletionTimestamp", "metadata.finalizers"},
		Judge: func(o *unstructured.Unstructured) readiness.Verdict {
			v := readiness.Verdict{State: readiness.Ready, Reason: "it exists"}
			if o.GetDeletionTimestamp() != nil {
				v.Reason = "it is terminating"
				if finalizers := o.GetFinalizers(); len(finalizers) > 0 {
					v.Reason += ", with the finalizers " + strings.Join(finalizers, ", ")
				}
			}
			return v
		},
	}
}

// orWorkloadFailure ends the wait for a Deployment or a Job that has failed without
// meeting rule. One that meets it is ready, so --for condition=Failed still succeeds.
func orWorkloadFailure(rule readiness.Rule) readiness.Rule {
	both := rule.And(readiness.Rollout())
	return readiness.Rule{Fields: both.Fields, Judge: func(o *unstructured.Unstructured) readiness.Verdict {
		if v := rule.Judge(o); readiness.IsReady(v) {
			return v
		}
		return both.Judge(o)
	}}
}

func failingOn(rule readiness.Rule, failures []readiness.Rule) readiness.Rule {
	for _, failure := range failures {
		rule = rule.FailOn(failure)
	}
	return rule
}
