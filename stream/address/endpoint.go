package address

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// An Endpoint is one backend of a Service, which is usually a pod.
type Endpoint struct {
	// Addresses has at most one address of each family, IPv4 first.
	Addresses []netip.AddrPort `json:"addresses"`

	// Pod and PodUID name the pod behind the endpoint. They are empty if it is not a pod.
	Pod    stream.Key `json:"pod,omitzero"`
	PodUID string     `json:"podUID,omitempty"`

	// Node and Zone say where the endpoint runs. They are empty if the slice does not say.
	Node string `json:"node,omitempty"`
	Zone string `json:"zone,omitempty"`

	// ForZones and ForNodes are the hints for topology-aware routing: the zones and the
	// nodes whose clients should use this endpoint. A dual-stack pod has those of its IPv4 address.
	ForZones []string `json:"forZones,omitempty"`
	ForNodes []string `json:"forNodes,omitempty"`

	// Ready means that the endpoint should get new traffic.
	Ready bool `json:"ready"`

	// Serving means that the endpoint can answer, even if it is terminating.
	Serving bool `json:"serving"`

	// Terminating means that the pod has been marked for deletion.
	Terminating bool `json:"terminating"`
}

// How useful an endpoint is, from the least to the most.
const (
	unusable = iota
	draining
	ready
)

func (e *Endpoint) usefulness() int {
	switch {
	case e.Ready:
		return ready
	case e.Serving && e.Terminating:
		return draining
	default:
		return unusable
	}
}

// EndpointsOf returns the endpoints in the slices of one Service, ready or not, in the order of
// their addresses. Slices that lack the port are left out, and [CheckPort] tells if all do.
//
// A dual-stack pod is in two slices, and becomes one endpoint with two addresses. While those slices
// disagree on whether it is usable, it is two endpoints. An address that is listed twice appears once.
// As in kube-proxy, the entry that is not terminating wins, since its pod has taken the address over.
func EndpointsOf(service []Slice, port string) []Endpoint {
	choice, _ := choosePort(service, port)
	return endpointsOf(pairUp(new(merger).listingsOf(service, choice)))
}

// pairUp makes one endpoint of the two listings of a dual-stack pod, and one of each other listing.
func pairUp(listings []listing) []announced {
	type identity struct {
		pod        stream.Key
		uid        string
		usefulness int
	}
	all := make([]announced, 0, len(listings))
	isDualStack := len(listings) > 0 && listings[0].target.Addr().Is4() && listings[len(listings)-1].target.Addr().Is6()
	unpaired := map[identity]int{} // where the IPv4 endpoint of each pod is
	for _, l := range listings {
		if isDualStack && l.entry.Pod.Name != "" {
			id := identity{l.entry.Pod, l.entry.PodUID, l.entry.usefulness()}
			if l.target.Addr().Is4() {
				unpaired[id] = len(all)
			} else if i, found := unpaired[id]; found {
				both := *all[i].entry
				both.Addresses = []netip.AddrPort{all[i].target(), l.target}
				all[i].entry = &both
				delete(unpaired, id)
				continue
			}
		}
		all = append(all, l.asAnnounced())
	}
	return all
}

// endpointsOf returns copies that a user's code may have.
func endpointsOf(all []announced) []Endpoint {
	endpoints, targets := make([]Endpoint, len(all)), make([]netip.AddrPort, 0, len(all))
	for i, a := range all {
		start := len(targets)
		targets = append(append(targets, a.target()), a.entry.Addresses[1:]...)
		endpoints[i] = *a.entry
		endpoints[i].Addresses = slices.Clip(targets[start:])
	}
	return endpoints
}

// preference orders two entries for one address. It compares every field, so that the
// choice does not depend on the order of the slices.
func preference(a, b *Endpoint) int {
	return cmp.Or(
		compareBools(b.Terminating, a.Terminating), cmp.Compare(a.usefulness(), b.usefulness()), compareBools(a.Serving, b.Serving),
		a.Pod.Compare(b.Pod), cmp.Compare(a.PodUID, b.PodUID), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Zone, b.Zone),
		slices.Compare(a.ForZones, b.ForZones), slices.Compare(a.ForNodes, b.ForNodes),
	)
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}
