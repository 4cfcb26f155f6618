// Package pod has small summaries of a pod, and the usual policies for choosing
// among pods. The policies work on a [Summary] and on a whole *corev1.Pod.
package pod

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/internal/ipaddr"
)

// A Summary has what a program needs in order to send traffic to a pod.
type Summary struct {
	// IPs has at most one address of each family, the primary one first.
	IPs []netip.Addr `json:"ips"`

	// Ports are the named ports of the containers and sidecars.
	Ports []Port `json:"ports,omitempty"`

	Node  string          `json:"node,omitempty"`
	Phase corev1.PodPhase `json:"phase,omitempty"`

	// Ready means Serving and not Terminating.
	Ready bool `json:"ready"`

	// Serving means that the pod is running and its Ready condition is true.
	Serving bool `json:"serving"`

	// Terminating means that the pod has been marked for deletion.
	Terminating bool `json:"terminating"`
}

// Summarize returns the summary of p. The result shares no slice with p or with another summary.
func Summarize(p *corev1.Pod) Summary {
	s := standing(p)
	s.IPs, s.Ports, s.Node = addresses(&p.Status), namedPorts(&p.Spec), p.Spec.NodeName
	return s
}

// standing is the part of a summary that needs no allocation.
func standing(p *corev1.Pod) Summary {
	s := Summary{Phase: p.Status.Phase, Terminating: p.DeletionTimestamp != nil}
	for i := range p.Status.Conditions {
		if condition := &p.Status.Conditions[i]; condition.Type == corev1.PodReady {
			s.Serving = s.Phase == corev1.PodRunning && condition.Status == corev1.ConditionTrue
		}
	}
	s.Ready = s.Serving && !s.Terminating
	return s
}

func addresses(status *corev1.PodStatus) []netip.Addr {
	listed := status.PodIPs
	if len(listed) == 0 {
		listed = []corev1.PodIP{{IP: status.PodIP}}
	}
	ips := []netip.Addr{} // never nil, so that JSON has a list
	for _, entry := range listed {
		// The server validates addresses, so one that fails here could not be dialled either.
		if ip, ok := ipaddr.Parse(entry.IP); ok {
			ips = append(ips, ip)
		}
	}
	return ips
}

// Equal reports whether two summaries have the same values.
func (s Summary) Equal(other Summary) bool {
	return s.Ready == other.Ready && s.Serving == other.Serving && s.Terminating == other.Terminating &&
		s.Phase == other.Phase && s.Node == other.Node &&
		slices.Equal(s.IPs, other.IPs) && slices.Equal(s.Ports, other.Ports)
}
