package pod

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream"
)

// A Pod is either form of a pod that the policies can judge.
type Pod interface{ Summary | *corev1.Pod }

// Ready is the readiness filter: [stream.Filter] with [IsReady]. A pod is Added when
// it becomes ready, and Deleted, with the addresses that it was announced with, when
// it stops. For another policy, pass it to stream.Filter.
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

func judged[P Pod](p *P) Summary {
	if s, ok := any(p).(*Summary); ok {
		return *s
	}
	return standing(*any(p).(**corev1.Pod))
}
