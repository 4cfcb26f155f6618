package address

import (
	"net/netip"
	"slices"
)

// Usable is kube-proxy's policy for the endpoints of one Service, without the hints. It returns
// the ready ones. If none is ready, it returns those that are terminating and still serve, so that
// traffic flows during a scale to zero or a rollout of a single replica.
//
// IPv4 and IPv6 are judged apart, since a client may have only one of them. Usable does not change its argument.
func Usable(endpoints []Endpoint) []Endpoint { return Near("", "")(endpoints) }

// Near returns kube-proxy's policy for a client on this node and in this zone. Either may be empty.
//
// It is like [Usable], but keeps only the ready endpoints that are hinted for the node, or else those
// hinted for the zone. Hints count only if every ready endpoint has them and one is for this client,
// so that traffic does not pile up on a few endpoints while the hints are being written.
func Near(node, zone string) func([]Endpoint) []Endpoint {
	return func(endpoints []Endpoint) []Endpoint {
		keepsIPv4, keepsIPv6 := ruleFor(endpoints, netip.Addr.Is4, node, zone), ruleFor(endpoints, netip.Addr.Is6, node, zone)
		kept := make([]Endpoint, 0, len(endpoints))
		for i := range endpoints {
			e := endpoints[i]
			dropped := func(a netip.AddrPort) bool {
				return a.Addr().Is4() && !keepsIPv4(&endpoints[i]) || a.Addr().Is6() && !keepsIPv6(&endpoints[i])
			}
			if slices.ContainsFunc(e.Addresses, dropped) {
				e.Addresses = slices.DeleteFunc(slices.Clone(e.Addresses), dropped)
			}
			if len(e.Addresses) > 0 {
				kept = append(kept, e)
			}
		}
		return kept
	}
}

// ruleFor returns the test that the endpoints of one IP family must pass.
func ruleFor(endpoints []Endpoint, inFamily func(netip.Addr) bool, node, zone string) func(*Endpoint) bool {
	var candidates []*Endpoint
	for i := range endpoints {
		if e := &endpoints[i]; e.Ready && slices.ContainsFunc(e.Addresses, func(a netip.AddrPort) bool { return inFamily(a.Addr()) }) {
			candidates = append(candidates, e)
		}
	}
	if len(candidates) == 0 {
		return func(e *Endpoint) bool { return e.usefulness() == draining }
	}
	for _, level := range []struct {
		here  string
		hints func(*Endpoint) []string
	}{
		{node, func(e *Endpoint) []string { return e.ForNodes }},
		{zone, func(e *Endpoint) []string { return e.ForZones }},
	} {
		isNear := func(e *Endpoint) bool { return e.Ready && slices.Contains(level.hints(e), level.here) }
		isUnhinted := func(e *Endpoint) bool { return len(level.hints(e)) == 0 }
		if slices.ContainsFunc(candidates, isNear) && !slices.ContainsFunc(candidates, isUnhinted) {
			return isNear
		}
	}
	return func(e *Endpoint) bool { return e.Ready }
}
