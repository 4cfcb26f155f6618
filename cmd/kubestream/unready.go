package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/readiness"
)

// podVerdict never says Failed: another pod may take the place of one that has.
func podVerdict(p *corev1.Pod) readiness.Verdict {
	if why := whyNotReady(p); why != "" {
		return readiness.Verdict{State: readiness.InProgress, Reason: why}
	}
	return readiness.Verdict{State: readiness.Ready}
}

// whyNotReady gives the most specific reason that a pod's status has, and "" for a ready pod.
func whyNotReady(p *corev1.Pod) string {
	phase := string(cmp.Or(p.Status.Phase, corev1.PodPending))
	switch {
	case pod.IsReady(p) && pod.IsOutdated(p):
		return reasons(phase, fmt.Sprintf("its Ready condition is from before generation %d", p.Generation))
	case pod.IsReady(p):
		return ""
	case p.DeletionTimestamp != nil:
		return "Terminating"
	case p.Status.Reason != "":
		return reasons(phase, p.Status.Reason, p.Status.Message)
	}
	if c := falseCondition(p, corev1.PodScheduled); c != nil {
		return reasons(phase, cmp.Or(c.Reason, "not scheduled"), c.Message)
	}
	if trouble := containerTrouble(&p.Status); trouble != "" {
		return reasons(phase, trouble)
	}
	if c := falseCondition(p, corev1.PodReady); c != nil {
		return reasons(phase, cmp.Or(c.Reason, "the Ready condition is "+string(c.Status)), c.Message)
	}
	if p.Status.Phase == corev1.PodRunning {
		return reasons(phase, "it has no Ready condition")
	}
	return phase
}

func falseCondition(p *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range p.Status.Conditions {
		if c := &p.Status.Conditions[i]; c.Type == kind && c.Status != corev1.ConditionTrue {
			return c
		}
	}
	return nil
}

// containerTrouble describes the first container that is in the way, init containers first.
func containerTrouble(status *corev1.PodStatus) string {
	for i, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		name, ended := "container "+c.Name, c.State.Terminated
		if i < len(status.InitContainerStatuses) {
			if name = "init " + name; ended != nil && ended.ExitCode == 0 {
				continue
			}
		}
		switch {
		case c.Ready:
		case c.State.Waiting != nil:
			return reasons(name, cmp.Or(c.State.Waiting.Reason, "waiting"), c.State.Waiting.Message)
		case ended != nil:
			return reasons(name, ended.Reason, fmt.Sprintf("exit code %d", ended.ExitCode))
		default:
			return name + " is not ready"
		}
	}
	return ""
}

func reasons(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}
