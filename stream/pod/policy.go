package pod

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream"
)

// A Pod is either form of a pod that the policies can judge.
type Pod interface{ Summary | *corev1.Pod }

// Ready keeps only the ready pods. It is [stream.Filter] with [IsReady]. A pod is Added
// when it becomes ready, and Deleted when it stops being ready. The Deleted event has
// the addresses that were last delivered. To use another policy, pass it to stream.Filter.
func Ready[P Pod](in stream.Pipeline[P]) stream.Pipeline[P] {
	return stream.Filter(in, IsReady[P])
}

// IsReady accepts a pod that is running, is not terminating, and has its Ready
// condition true. It is the policy for new traffic.
func IsReady[P Pod](p P) bool { return judged(&p).Ready }

// IsServing accepts a ready pod even while it terminates. It is the policy for draining.
func IsServing[P Pod](p P) bool { return judged(&p).Serving }

// IsAddressable accepts a running pod that has an address, ready or not. It is the
// policy for peers that become ready only after they have found each other.
func IsAddressable[P Pod](p P) bool {
	s := judged(&p)
	if whole, ok := any(&p).(**corev1.Pod); ok {
		s.IPs = addresses(&(*whole).Status)
	}
	return s.Phase == corev1.PodRunning && len(s.IPs) > 0
}

// IsUnfinished accepts a pod that has neither succeeded nor failed.
func IsUnfinished[P Pod](p P) bool {
	phase := judged(&p).Phase
	return phase != corev1.PodSucceeded && phase != corev1.PodFailed
}

// IsOutdated reports whether the pod's Ready condition was observed for an older
// generation of the pod. This happens after a change in place, such as a new image or
// a resize, until the kubelet has acted on it. It is false if the kubelet reports no
// generation, as older ones do not.
//
// A program that waits for a change to take effect should not count such a pod. A load
// balancer should keep it, since it still serves. So [IsReady] and [Summary] ignore this.
func IsOutdated(p *corev1.Pod) bool {
	for i := range p.Status.Conditions {
		if condition := &p.Status.Conditions[i]; condition.Type == corev1.PodReady {
			observed := cmp.Or(condition.ObservedGeneration, p.Status.ObservedGeneration)
			return observed != 0 && observed < p.Generation
		}
	}
	return false
}

func judged[P Pod](p *P) Summary {
	if s, ok := any(p).(*Summary); ok {
		return *s
	}
	return standing(*any(p).(**corev1.Pod))
}
