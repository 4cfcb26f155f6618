package address

import (
	"net/netip"
	"slices"
)

// The IP families, in the order in which their addresses sort.
const (
	ipv4 = iota
	ipv6
	families
)

func familyOf(ip netip.Addr) int {
	if ip.Is6() {
		return ipv6
	}
	return ipv4
}

// A census counts the endpoints of one Service, for each IP family. The rules depend on nothing else.
type census [families]struct {
	listed, ready  int
	byNode, byZone hintCount
}

// A hintCount counts the ready endpoints that have no hint of one level, and those that have one for the client.
type hintCount struct{ unhinted, near int }

func (h *hintCount) count(hints []string, here string, delta int) {
	switch {
	case len(hints) == 0:
		h.unhinted += delta
	case slices.Contains(hints, here):
		h.near += delta
	}
}

func (h hintCount) applies() bool { return h.near > 0 && h.unhinted == 0 }

// count adds an endpoint if delta is 1, and takes it away if delta is -1.
func (c *census) count(e *Endpoint, from client, delta int) {
	for _, a := range e.Addresses {
		family := &c[familyOf(a.Addr())]
		family.listed += delta
		if e.Ready {
			family.ready += delta
			family.byNode.count(e.ForNodes, from.node, delta)
			family.byZone.count(e.ForZones, from.zone, delta)
		}
	}
}

func (c *census) rules() (rules [families]rule) {
	for i := range c {
		switch family := &c[i]; {
		case family.ready == 0:
			rules[i] = onlyDraining
		case family.byNode.applies():
			rules[i] = onlyForNode
		case family.byZone.applies():
			rules[i] = onlyForZone
		default:
			rules[i] = allReady
		}
	}
	return rules
}

// isDualStack reports whether the counted endpoints and these addresses have both families between them.
func (c *census) isDualStack(more []netip.Addr) bool {
	has := [families]bool{c[ipv4].listed > 0, c[ipv6].listed > 0}
	for _, ip := range more {
		has[familyOf(ip)] = true
	}
	return has[ipv4] && has[ipv6]
}
