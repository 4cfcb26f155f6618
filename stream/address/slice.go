package address

import (
	"cmp"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubestream/kubestream/internal/ipaddr"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// A Slice is the summary of an EndpointSlice.
type Slice struct {
	// Ready has the addresses of the ready endpoints, in order.
	Ready []netip.Addr `json:"ready"`

	// Ports have the names of the Service's ports, and the numbers that the pods listen on.
	Ports []pod.Port `json:"ports,omitempty"`

	// Service is the name of the Service that the slice belongs to.
	Service string `json:"service,omitempty"`

	// Endpoints has every endpoint, ready or not, in the order of their addresses. Each
	// has one address here, with the port 0. [EndpointsOf] fills in the port.
	Endpoints []Endpoint `json:"endpoints,omitempty"`
}

// SummarizeSlice returns the summary of from. Endpoints that are host names are left out.
func SummarizeSlice(from *discoveryv1.EndpointSlice) Slice {
	s := Slice{Service: from.Labels[discoveryv1.LabelServiceName]}
	s.Endpoints = slices.Grow(s.Endpoints, len(from.Endpoints))
	for i := range from.Endpoints {
		if e, ok := summarizeEndpoint(&from.Endpoints[i], from.Namespace); ok {
			s.Endpoints = append(s.Endpoints, e)
		}
	}
	slices.SortStableFunc(s.Endpoints, func(a, b Endpoint) int { return a.Addresses[0].Compare(b.Addresses[0]) })
	for i := range s.Endpoints {
		if e := &s.Endpoints[i]; e.Ready {
			s.Ready = append(s.Ready, e.Addresses[0].Addr())
		}
	}
	for _, port := range from.Ports {
		if port.Port != nil {
			s.Ports = append(s.Ports, pod.Port{Name: valueOr(port.Name, ""), Number: uint16(*port.Port), Protocol: valueOr(port.Protocol, "")})
		}
	}
	return s
}

func summarizeEndpoint(from *discoveryv1.Endpoint, namespace string) (Endpoint, bool) {
	if len(from.Addresses) == 0 {
		return Endpoint{}, false
	}
	// By the API's rules only the first address has a meaning, and a missing "ready" or "serving" is true.
	ip, ok := ipaddr.Parse(from.Addresses[0])
	e := Endpoint{
		Addresses:   []netip.AddrPort{netip.AddrPortFrom(ip, 0)},
		Node:        valueOr(from.NodeName, ""),
		Zone:        valueOr(from.Zone, ""),
		Ready:       valueOr(from.Conditions.Ready, true),
		Serving:     valueOr(from.Conditions.Serving, true),
		Terminating: valueOr(from.Conditions.Terminating, false),
	}
	if ref := from.TargetRef; ref != nil && cmp.Or(ref.Kind, "Pod") == "Pod" {
		e.Pod, e.PodUID = stream.Key{Namespace: cmp.Or(ref.Namespace, namespace), Name: ref.Name}, string(ref.UID)
	}
	if hints := from.Hints; hints != nil {
		for _, zone := range hints.ForZones {
			e.ForZones = append(e.ForZones, zone.Name)
		}
		for _, node := range hints.ForNodes {
			e.ForNodes = append(e.ForNodes, node.Name)
		}
	}
	return e, ok
}

// port returns the number that the pods listen on for a port as OfSlices takes it.
func (s *Slice) port(port string) (number uint16, ok bool) {
	switch {
	case port != "":
		// A summary with one address gives one result, if it has the port.
		for _, target := range (pod.Summary{IPs: []netip.Addr{{}}, Ports: s.Ports}).AddrPorts(port) {
			return target.Port(), true
		}
		return 0, false
	case len(s.Ports) == 1:
		return s.Ports[0].Number, true
	default:
		return 0, true
	}
}

func valueOr[T any](pointer *T, otherwise T) T {
	if pointer != nil {
		return *pointer
	}
	return otherwise
}
