package address

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubestream/kubestream/internal/ipaddr"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// A Slice is the summary of an EndpointSlice.
type Slice struct {
	// Ports have the names of the Service's ports, and the numbers that the pods listen on.
	Ports []pod.Port `json:"ports,omitempty"`

	// Service is the name of the Service that the slice belongs to.
	Service string `json:"service,omitempty"`

	// Endpoints has every endpoint, ready or not, in the order of their addresses. Each
	// has one address here, with the port 0. [EndpointsOf] fills in the port.
	Endpoints []Endpoint `json:"endpoints,omitempty"`
}

// SummarizeSlice returns the summary of from. Addresses are read as Kubernetes reads them, so
// 010.000.000.007 is 10.0.0.7. A slice of host names is empty, as it is for kube-proxy.
func SummarizeSlice(from *discoveryv1.EndpointSlice) Slice {
	s := Slice{Service: from.Labels[discoveryv1.LabelServiceName]}
	if from.AddressType == discoveryv1.AddressTypeFQDN {
		return s
	}
	s.Endpoints = summarizeEndpoints(from)
	for _, port := range from.Ports {
		if valueOr(port.Port, 0) != 0 { // kube-proxy too ignores a port without a number
			s.Ports = append(s.Ports, pod.Port{Name: valueOr(port.Name, ""), Number: uint16(*port.Port), Protocol: valueOr(port.Protocol, "")})
		}
	}
	return s
}

// summarizeEndpoints sorts the addresses before it makes the endpoints, which are large.
func summarizeEndpoints(from *discoveryv1.EndpointSlice) []Endpoint {
	type place struct {
		ip    netip.Addr
		index int
	}
	places := make([]place, 0, len(from.Endpoints))
	for i := range from.Endpoints {
		// By the API's rules only the first address has a meaning.
		if addresses := from.Endpoints[i].Addresses; len(addresses) > 0 {
			if ip, ok := ipaddr.Parse(addresses[0]); ok {
				places = append(places, place{ip, i})
			}
		}
	}
	if len(places) == 0 {
		return nil
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(a.ip.Compare(b.ip), a.index-b.index) })
	endpoints, targets := make([]Endpoint, len(places)), make([]netip.AddrPort, len(places))
	for i, p := range places {
		targets[i] = netip.AddrPortFrom(p.ip, 0)
		endpoints[i].Addresses = targets[i : i+1 : i+1]
		endpoints[i].summarize(&from.Endpoints[p.index], from.Namespace)
	}
	return endpoints
}

// summarize fills in all but the addresses. By the API's rules, a missing "ready" or "serving" is true.
func (e *Endpoint) summarize(from *discoveryv1.Endpoint, namespace string) {
	e.Node, e.Zone = valueOr(from.NodeName, ""), valueOr(from.Zone, "")
	e.Ready, e.Serving = valueOr(from.Conditions.Ready, true), valueOr(from.Conditions.Serving, true)
	e.Terminating = valueOr(from.Conditions.Terminating, false)
	if ref := from.TargetRef; ref != nil && cmp.Or(ref.Kind, "Pod") == "Pod" && (ref.Name != "" || ref.UID != "") {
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
}

// ready returns the addresses of the ready endpoints, with this port.
func (s *Slice) ready(port uint16) []netip.AddrPort {
	targets := make([]netip.AddrPort, 0, len(s.Endpoints))
	for i := range s.Endpoints {
		if e := &s.Endpoints[i]; e.Ready {
			for _, listed := range e.Addresses {
				targets = append(targets, netip.AddrPortFrom(listed.Addr(), port))
			}
		}
	}
	return targets
}

// UnmarshalJSON also reads the oldest checkpoints, whose slices have only a list of ready addresses.
func (s *Slice) UnmarshalJSON(data []byte) error {
	type fields Slice
	var saved struct {
		fields
		Ready []netip.Addr `json:"ready"`
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	*s = Slice(saved.fields)
	if s.Endpoints == nil {
		for _, ip := range saved.Ready {
			s.Endpoints = append(s.Endpoints, Endpoint{Addresses: []netip.AddrPort{netip.AddrPortFrom(ip, 0)}, Ready: true, Serving: true})
		}
	}
	return nil
}

func valueOr[T any](pointer *T, otherwise T) T {
	if pointer != nil {
		return *pointer
	}
	return otherwise
}
