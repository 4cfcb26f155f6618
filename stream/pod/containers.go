package pod

import corev1 "k8s.io/api/core/v1"

// A Runtime is the summary for log tailers. It says which containers a pod runs and has run.
// Do not filter it by readiness, because a short-lived pod can go from Pending straight to Succeeded.
type Runtime struct {
	Node  string          `json:"node,omitempty"`
	Phase corev1.PodPhase `json:"phase,omitempty"`

	// Containers has the init containers, then the ordinary ones, then the ephemeral
	// ones. Each appears once the kubelet has reported on it.
	Containers []Container `json:"containers,omitempty"`
}

// A Container is the state of one container of a pod.
type Container struct {
	Name string `json:"name"`

	// ID names the present instance, and changes with each restart. It is empty before the first start.
	ID string `json:"id,omitempty"`

	// PreviousID names the previous instance, whose log the kubelet still has.
	PreviousID string `json:"previousID,omitempty"`

	// PreviousReason and PreviousExitCode say how that instance ended, as in "OOMKilled" and 137.
	PreviousReason   string `json:"previousReason,omitempty"`
	PreviousExitCode int32  `json:"previousExitCode,omitempty"`

	State ContainerState `json:"state"`

	// Reason says why the container is waiting or has terminated, as in "CrashLoopBackOff".
	Reason string `json:"reason,omitempty"`

	// ExitCode is that of a terminated container.
	ExitCode int32 `json:"exitCode,omitempty"`

	Restarts int32 `json:"restarts"`
}

// ContainerState is what a container is doing.
type ContainerState string

// The states of a container.
const (
	ContainerWaiting    ContainerState = "waiting"
	ContainerRunning    ContainerState = "running"
	ContainerTerminated ContainerState = "terminated"
)

// SummarizeRuntime returns the runtime summary of p. It keeps no reference to p's slices or maps.
func SummarizeRuntime(p *corev1.Pod) Runtime {
	r := Runtime{Node: p.Spec.NodeName, Phase: p.Status.Phase}
	for _, statuses := range [][]corev1.ContainerStatus{
		p.Status.InitContainerStatuses, p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses,
	} {
		for i := range statuses {
			r.Containers = append(r.Containers, container(&statuses[i]))
		}
	}
	return r
}

func container(status *corev1.ContainerStatus) Container {
	c := Container{Name: status.Name, ID: status.ContainerID, Restarts: status.RestartCount, State: ContainerWaiting}
	switch state := status.State; {
	case state.Terminated != nil:
		c.State, c.Reason, c.ExitCode = ContainerTerminated, state.Terminated.Reason, state.Terminated.ExitCode
	case state.Running != nil:
		c.State = ContainerRunning
	case state.Waiting != nil:
		c.Reason = state.Waiting.Reason
	}
	if last := status.LastTerminationState.Terminated; last != nil {
		c.PreviousID, c.PreviousReason, c.PreviousExitCode = last.ContainerID, last.Reason, last.ExitCode
	}
	return c
}
