package address

import (
	"net/netip"
	"reflect"
	"slices"
)

// Usable is kube-proxy's policy for the endpoints of one Service, without the hints. It returns
// the ready ones. If none is ready, it returns those that are terminating and still serve, so that
// traffic flows during a scale to zero or a rollout of a single replica.
//
// IPv4 and IPv6 are judged apart, since a client may have only one of them. Usable does not change its argument.
func Usable(endpoints []Endpoint) []Endpoint { return client{}.choose(endpoints) }

// Near returns kube-proxy's policy for a client on this node and in this zone. Either may be empty.
//
// It is like [Usable], but keeps only the ready endpoints that are hinted for the node, or else those
// hinted for the zone. Hints count only if every ready endpoint has them and one is for this client,
// so that traffic does not pile up on a few endpoints while the hints are being written.
func Near(node, zone string) func([]Endpoint) []Endpoint { return client{node, zone}.choose }

// A client is where the traffic comes from.
type client struct{ node, zone string }

// whichClient is the argument with which clientOf asks a policy of Near for its node and zone.
var whichClient [1]Endpoint

// clientOf returns the client of a policy, if that is Usable or was made by Near. Unlike
// a user's function, those can be applied to only the endpoints that have changed.
func clientOf(policy func([]Endpoint) []Endpoint) (client, bool) {
	switch reflect.ValueOf(policy).Pointer() {
	case reflect.ValueOf(Usable).Pointer():
		return client{}, true
	case reflect.ValueOf(client{}.choose).Pointer():
		answer := policy(whichClient[:])[0]
		return client{answer.Node, answer.Zone}, true
	default:
		return client{}, false
	}
}

func (c client) choose(endpoints []Endpoint) []Endpoint {
	if len(endpoints) == 1 && &endpoints[0] == &whichClient[0] {
		return []Endpoint{{Node: c.node, Zone: c.zone}}
	}
	var all census
	for i := range endpoints {
		all.count(&endpoints[i], c, 1)
	}
	kept, rules := make([]Endpoint, 0, len(endpoints)), all.rules()
	for i := range endpoints {
		if e := c.narrow(&endpoints[i], rules); e != nil {
			kept = append(kept, *e)
		}
	}
	return kept
}

// narrow returns e if all its addresses pass, nil if none does, and otherwise a copy with those that do.
func (c client) narrow(e *Endpoint, rules [families]rule) *Endpoint {
	fails := func(a netip.AddrPort) bool { return !c.passes(e, rules[familyOf(a.Addr())]) }
	failures := 0
	for _, a := range e.Addresses {
		if fails(a) {
			failures++
		}
	}
	switch failures {
	case len(e.Addresses):
		return nil
	case 0:
		return e
	default:
		rest := *e
		rest.Addresses = slices.DeleteFunc(slices.Clone(e.Addresses), fails)
		return &rest
	}
}

// A rule says which endpoints of one IP family get traffic.
type rule uint8

const (
	onlyDraining rule = iota
	onlyForNode
	onlyForZone
	allReady
)

func (c client) passes(e *Endpoint, r rule) bool {
	switch r {
	case onlyDraining:
		return e.usefulness() == draining
	case onlyForNode:
		return e.Ready && slices.Contains(e.ForNodes, c.node)
	case onlyForZone:
		return e.Ready && slices.Contains(e.ForZones, c.zone)
	default:
		return e.Ready
	}
}
