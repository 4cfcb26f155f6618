// Package pod holds what most programs want to know of a pod, and the usual ways
// to choose among pods. Its filters work on a [Summary] and on a whole *corev1.Pod.
package pod

import (
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// A Summary is what it takes to send traffic to a pod.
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

// A Port is a named port of a container.
type Port struct {
	Name     string          `json:"name"`
	Number   uint16          `json:"number"`
	Protocol corev1.Protocol `json:"protocol,omitempty"`
}

// Summarize returns the summary of p. It keeps no reference to p's slices or maps.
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
		if entry.IP == "" {
			continue
		}
		// The server validates addresses, so what fails here could not be dialled either.
		if ip, err := netip.ParseAddr(entry.IP); err == nil {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}

// AddrPorts returns each of the pod's addresses with a port, given by name or as a
// number. It returns none if the pod has no port of that name.
func (s Summary) AddrPorts(port string) []netip.AddrPort {
	number, err := strconv.ParseUint(port, 10, 16)
	// A name comes first, since that of a Service's port may be all digits.
	if i := slices.IndexFunc(s.Ports, func(p Port) bool { return p.Name == port }); i >= 0 {
		number = uint64(s.Ports[i].Number)
	} else if err != nil {
		return nil
	}
	targets := make([]netip.AddrPort, len(s.IPs))
	for i, ip := range s.IPs {
		targets[i] = netip.AddrPortFrom(ip, uint16(number))
	}
	return targets
}

// Equal reports whether two summaries say the same.
func (s Summary) Equal(other Summary) bool {
	return s.Ready == other.Ready && s.Serving == other.Serving && s.Terminating == other.Terminating &&
		s.Phase == other.Phase && s.Node == other.Node &&
		slices.Equal(s.IPs, other.IPs) && slices.Equal(s.Ports, other.Ports)
}
