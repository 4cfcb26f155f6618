package address

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubestream/kubestream/internal/ipaddr"
	"github.com/kubestream/kubestream/stream/pod"
)

// A Slice is the summary of an EndpointSlice.
type Slice struct {
	// Ready has the addresses of the ready endpoints, in order.
	Ready []netip.Addr `json:"ready"`

	// Ports have the names of the Service's ports, and the numbers that the pods listen on.
	Ports []pod.Port `json:"ports,omitempty"`
}

// SummarizeSlice returns the summary of from. Endpoints that are host names are left out.
func SummarizeSlice(from *discoveryv1.EndpointSlice) Slice {
	var s Slice
	for i := range from.Endpoints {
		endpoint := &from.Endpoints[i]
		// By the API's rules no answer means ready, and only the first address has a meaning.
		if ready := endpoint.Conditions.Ready; ready != nil && !*ready || len(endpoint.Addresses) == 0 {
			continue
		}
		if ip, ok := ipaddr.Parse(endpoint.Addresses[0]); ok {
			s.Ready = append(s.Ready, ip)
		}
	}
	slices.SortFunc(s.Ready, netip.Addr.Compare)
	for _, port := range from.Ports {
		if port.Port != nil {
			s.Ports = append(s.Ports, pod.Port{Name: valueOf(port.Name), Number: uint16(*port.Port), Protocol: valueOf(port.Protocol)})
		}
	}
	return s
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
