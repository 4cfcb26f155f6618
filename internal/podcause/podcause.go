// Package podcause says in a few words why a pod is not ready.
package podcause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream/pod"
)

// Fields returns the paths that [Of] reads.
func Fields() []string {
	return []string{
		"metadata.generation", "metadata.deletionTimestamp", "status.observedGeneration", "status.phase", "status.reason",
		"status.message", "status.conditions", "status.initContainerStatuses", "status.containerStatuses",
	}
}

// A Cause is the most specific reason in a pod's status. The zero Cause is that of a ready pod.
type Cause struct {
	Text string

	// Serious tells a fault, such as a crash, from a normal step, such as a container that is starting.
	Serious bool
}

// Of returns the reason why p is not ready.
func Of(p *corev1.Pod) Cause {
	phase := string(cmp.Or(p.Status.Phase, corev1.PodPending))
	switch {
	case pod.IsReady(p) && pod.IsOutdated(p):
		return Cause{Text: join(phase, fmt.Sprintf("its Ready condition is from before generation %d", p.Generation))}
	case pod.IsReady(p):
		return Cause{}
	case p.DeletionTimestamp != nil:
		return Cause{Text: "Terminating"}
	case p.Status.Reason != "":
		return Cause{join(phase, p.Status.Reason, p.Status.Message), true}
	}
	if c := falseCondition(p, corev1.PodScheduled); c != nil {
		return Cause{join(phase, cmp.Or(c.Reason, "not scheduled"), c.Message), true}
	}
	if cause := ofContainers(&p.Status); cause.Text != "" {
		return Cause{join(phase, cause.Text), cause.Serious}
	}
	if c := falseCondition(p, corev1.PodReady); c != nil {
		return Cause{Text: join(phase, cmp.Or(c.Reason, "the Ready condition is "+string(c.Status)), c.Message)}
	}
	if p.Status.Phase == corev1.PodRunning {
		return Cause{Text: join(phase, "it has no Ready condition")}
	}
	return Cause{phase, p.Status.Phase == corev1.PodFailed}
}

// lastingReasons are those of a waiting container that seldom pass unless somebody acts.
var lastingReasons = []string{
	"CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError", "ErrImageNeverPull",
	"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "RunContainerError",
}

// IsTroubled reports whether a container of p cannot start, or keeps crashing.
// A pod that cannot be scheduled does not count, since an autoscaler may be adding a node.
func IsTroubled(p *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && slices.Contains(lastingReasons, c.State.Waiting.Reason)
	})
}

func falseCondition(p *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range p.Status.Conditions {
		if c := &p.Status.Conditions[i]; c.Type == kind && c.Status != corev1.ConditionTrue {
			return c
		}
	}
	return nil
}

// ofContainers describes the first container that has a fault, or else the first that is not ready.
func ofContainers(status *corev1.PodStatus) (first Cause) {
	for i, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		if ended := c.State.Terminated; c.Ready || ended != nil && ended.ExitCode == 0 {
			continue
		}
		name := "container " + c.Name
		if i < len(status.InitContainerStatuses) {
			name = "init " + name
		}
		cause := ofContainer(&c)
		cause.Text = join(name, cause.Text)
		if cause.Serious {
			return cause
		}
		first = cmp.Or(first, cause)
	}
	return first
}

func ofContainer(c *corev1.ContainerStatus) Cause {
	waiting, previous := c.State.Waiting, c.LastTerminationState.Terminated
	switch {
	case c.State.Terminated != nil:
		return Cause{exit(c.State.Terminated), true}
	case waiting == nil && previous != nil:
		return Cause{join("restarted and not ready", exit(previous)), true}
	case waiting == nil:
		return Cause{Text: "not ready"}
	case waiting.Reason == "CrashLoopBackOff" && previous != nil:
		return Cause{join(waiting.Reason, exit(previous)), true} // the message only gives the delay
	case strings.Contains(waiting.Reason, "Image") && !strings.Contains(waiting.Message, c.Image):
		return Cause{join(waiting.Reason, "image "+c.Image, waiting.Message), true}
	default:
		starting := slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason)
		return Cause{join(cmp.Or(waiting.Reason, "waiting"), waiting.Message), !starting}
	}
}

// exit leaves the container's message out. That is the container's own output, and may hold a secret.
func exit(ended *corev1.ContainerStateTerminated) string {
	return join(ended.Reason, fmt.Sprintf("exit code %d", ended.ExitCode))
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}
