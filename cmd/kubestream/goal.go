package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// A goal is what a wait is for: a podCount, allReady or allGone.
type goal interface {
	// backend says how to judge each object of the target.
	backend(*target) (verdictBackend, error)
	// concerns reports whether an object counts at all.
	concerns(key stream.Key, uid string) bool
	reached(*waiter) bool

	progress(*waiter) string
	// obstacle says why an object stands in the way, or returns "" if it does not.
	obstacle(readiness.Verdict) string
	// success returns the lines for standard output.
	success(*waiter) string
}

type verdictBackend = func(*target, kube.Query) source.Backend[readiness.Verdict]

func judgedBy(rule readiness.Rule) verdictBackend {
	return func(t *target, q kube.Query) source.Backend[readiness.Verdict] {
		return kubestream.Readiness(t.config, t.resource, q, rule)
	}
}

// podCount is the goal of --ready.
type podCount struct{ wanted int }

func (podCount) backend(t *target) (verdictBackend, error) {
	return func(t *target, q kube.Query) source.Backend[readiness.Verdict] {
		q.Only = "metadata.generation,metadata.deletionTimestamp,status"
		return source.Project(kube.HTTP[*corev1.Pod](t.config, t.resource, q), podVerdict)
	}, t.requirePods()
}

func (podCount) concerns(stream.Key, string) bool { return true }

func (g podCount) reached(w *waiter) bool {
	if g.wanted == 0 {
		return w.health.OK() && w.sum().ready == 0
	}
	// With --keep-trying, the namespaces that answer may have enough pods without the others.
	ready := 0
	for _, origin := range w.origins {
		if origin.live {
			ready += origin.ready
		}
	}
	return ready >= g.wanted && (w.health.OK() || w.keepTrying)
}

func (g podCount) progress(w *waiter) string {
	if sum := w.sum(); sum.total > 0 {
		return fmt.Sprintf("%d of %d pods ready, %d wanted", sum.ready, sum.total, g.wanted)
	}
	return fmt.Sprintf("no pod matches the selection, %d wanted", g.wanted)
}

func (g podCount) obstacle(v readiness.Verdict) string {
	switch {
	case g.wanted > 0:
		return v.Reason // which is empty for a ready pod
	case readiness.IsReady(v):
		return "still ready"
	default:
		return ""
	}
}

func (podCount) success(w *waiter) string {
	return fmt.Sprintf("%d of %d pods ready\n", w.sum().ready, w.sum().total)
}

// allReady is the goal of every --for but delete.
type allReady struct {
	rule    readiness.Rule
	failOn  []readiness.Rule
	rollout bool // --for rollout is part of the rule
}

func (g allReady) backend(t *target) (verdictBackend, error) {
	kind, rule := t.kind(), g.rule
	canFail := kind == "deployment.apps" || kind == "job.batch"
	if g.rollout && !canFail && kind != "statefulset.apps" && kind != "daemonset.apps" {
		return nil, usagef("--for rollout is for Deployments, StatefulSets, DaemonSets and Jobs, not %s; use --for condition=TYPE", t.resource)
	}
	if canFail {
		rule = orWorkloadFailure(rule)
	}
	return judgedBy(failingOn(rule, g.failOn)), nil
}

func (allReady) concerns(stream.Key, string) bool { return true }

func (allReady) reached(w *waiter) bool {
	for _, origin := range w.origins {
		if origin.total == 0 || origin.ready < origin.total {
			return false
		}
	}
	return w.health.OK()
}

func (allReady) progress(w *waiter) string {
	var empty []string
	for name, origin := range w.origins {
		if origin.total == 0 {
			empty = append(empty, cmp.Or(name, w.target.namespaces[0]))
		}
	}
	slices.Sort(empty)
	where, sum := strings.TrimSuffix(" in "+strings.Join(empty, ", "), " in "), w.sum()
	switch {
	case empty != nil && w.target.query.Name != "":
		return w.target.kind() + "/" + w.target.query.Name + " does not exist" + where
	case empty != nil:
		return "no " + w.target.kind() + " matches the selection" + where
	case sum.total == 1:
		key := w.keys()[0]
		return objectName(key) + ": " + shorten(w.verdicts[key].Reason, reasonWidth)
	default:
		return fmt.Sprintf("%d of %d %s ready", sum.ready, sum.total, w.target.resource.Name)
	}
}

func (allReady) obstacle(v readiness.Verdict) string {
	if readiness.IsReady(v) {
		return ""
	}
	return v.Reason
}

func (allReady) success(w *waiter) string {
	var lines strings.Builder
	for _, key := range w.keys() {
		lines.WriteString(conditionMet(w.target.kind() + "/" + key.Name))
	}
	return lines.String()
}

// conditionMet is the line that kubectl wait prints.
func conditionMet(name string) string { return escape(name) + " condition met\n" }

// allGone is the goal of --for delete.
type allGone struct {
	failOn []readiness.Rule

	// first has the UID that a named object was first seen with, and is nil for a selector.
	// Another object that takes the name, as in a StatefulSet, proves that the first has gone.
	first map[stream.Key]string
}

func (g *allGone) backend(t *target) (verdictBackend, error) {
	if t.query.Name != "" {
		g.first = map[stream.Key]string{}
	}
	return judgedBy(failingOn(existence(), g.failOn)), nil
}

func (g *allGone) concerns(key stream.Key, uid string) bool {
	if g.first == nil {
		return true
	}
	g.first[key] = cmp.Or(g.first[key], uid)
	return g.first[key] == uid
}

func (*allGone) reached(w *waiter) bool { return w.health.OK() && len(w.verdicts) == 0 }

func (*allGone) progress(w *waiter) string {
	return fmt.Sprintf("%s still to be deleted: %d", w.target.resource.Name, len(w.verdicts))
}

func (*allGone) obstacle(v readiness.Verdict) string { return v.Reason }

func (*allGone) success(w *waiter) string {
	if w.target.query.Name == "" {
		return conditionMet(w.target.resource.String())
	}
	return conditionMet(w.target.kind() + "/" + w.target.query.Name)
}
