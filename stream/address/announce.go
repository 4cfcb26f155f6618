package address

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/kubestream/kubestream/stream"
)

// An announced is an endpoint that the reader has. It is nearly always an entry of a slice
// with the port filled in, so it points to that entry, and holds no second copy.
type announced struct {
	entry *Endpoint // its first address may lack the port
	port  uint16
}

func (a announced) target() netip.AddrPort {
	return netip.AddrPortFrom(a.entry.Addresses[0].Addr(), a.port)
}

// event returns a change of the endpoint in the Service with this key.
func (a announced) event(change stream.Type, service stream.Key) stream.Event[Endpoint] {
	e := *a.entry
	e.Addresses = slices.Clone(e.Addresses)
	e.Addresses[0] = a.target()
	if e.Pod.Name != "" {
		e.Pod.Origin = service.Origin // so that the key finds the pod in a merge of the same clusters
	}
	var room [128]byte
	name := append(room[:0], service.Name...)
	if len(name) > 0 {
		name = append(name, '/')
	}
	key := service.WithName(string(a.target().AppendTo(name)))
	return stream.Event[Endpoint]{Type: change, Continues: true, Key: key, UID: e.PodUID, Object: e}
}

// An announcer turns the changes of Services into those of their endpoints.
type announcer struct {
	merger
	policy   func([]Endpoint) []Endpoint
	isUsable bool // the policy is Usable
}

func newAnnouncer(policy func([]Endpoint) []Endpoint) *announcer {
	return &announcer{policy: policy, isUsable: reflect.ValueOf(policy).Pointer() == reflect.ValueOf(Usable).Pointer()}
}

// choose returns the endpoints of a Service that the policy keeps.
func (a *announcer) choose(s *service) []announced {
	listings := a.listingsOf(s.present(), s.port)
	if len(listings) == 0 {
		return nil
	}
	// A policy may keep its argument, so it needs a copy of every endpoint, and that takes most of
	// the time. Without a policy that is not needed, nor for Usable while an endpoint of the only IP family is ready.
	oneFamily := listings[0].target.Addr().Is4() == listings[len(listings)-1].target.Addr().Is4()
	if oneFamily && (a.policy == nil || a.isUsable) {
		kept := make([]announced, 0, len(listings))
		for _, l := range listings {
			if a.policy == nil || l.entry.Ready {
				kept = append(kept, l.asAnnounced())
			}
		}
		if len(kept) > 0 {
			return kept
		}
	}
	endpoints := pairUp(listings)
	if a.policy != nil {
		endpoints = a.policy(endpoints)
	}
	return toAnnounce(endpoints, listings)
}

func (l listing) asAnnounced() announced {
	if len(l.entry.Addresses) == 1 {
		return announced{l.entry, l.target.Port()}
	}
	own := *l.entry // of a Slice that was made by hand
	own.Addresses = []netip.AddrPort{l.target}
	return announced{&own, l.target.Port()}
}

// announce works out the endpoints of some Services again, and returns how they differ from those
// announced. So an endpoint that moves to another slice within a batch causes no event.
func (a *announcer) announce(changed services) []stream.Event[Endpoint] {
	chosen, added := make(map[stream.Key][]announced, len(changed)), 0
	for key, s := range changed {
		chosen[key] = a.choose(s)
		added += max(0, len(chosen[key])-len(s.announced))
	}
	changes := make([]stream.Event[Endpoint], 0, added+1) // events are large, and a first list has many
	for key, s := range changed {
		changes = s.replaceAnnounced(changes, key, chosen[key])
	}
	return changes
}

// replaceAnnounced appends the changes that lead to after.
func (s *service) replaceAnnounced(changes []stream.Event[Endpoint], key stream.Key, after []announced) []stream.Event[Endpoint] {
	before, first := s.announced, len(changes)
	s.announced = after

	gone := stream.Removed
	if s.detached {
		gone = stream.Detached
	}
	withdraw := func(a announced, cause stream.Cause) {
		ev := a.event(stream.Deleted, key)
		ev.Cause, ev.Final = cause, ev.Object
		changes = append(changes, ev)
	}
	for _, now := range after {
		if len(before) > 0 && before[0] == now {
			before = before[1:]
			continue
		}
		for len(before) > 0 && before[0].target().Compare(now.target()) < 0 {
			withdraw(before[0], gone)
			before = before[1:]
		}
		if len(before) == 0 || before[0].target() != now.target() {
			changes = append(changes, now.event(stream.Added, key))
			continue
		}
		switch old := before[0]; {
		case old.entry.PodUID != now.entry.PodUID:
			withdraw(old, stream.Replaced)
			changes = append(changes, now.event(stream.Added, key))
		case !sameButForFirstAddress(old.entry, now.entry):
			ev := now.event(stream.Modified, key)
			ev.Old = old.event(stream.Modified, key).Object
			changes = append(changes, ev)
		}
		before = before[1:]
	}
	for _, old := range before {
		withdraw(old, gone)
	}
	for i := first; i < len(changes); i++ {
		changes[i].Cursor = s.cursor
	}
	return changes
}

// toAnnounce returns the endpoints that a policy has made of some listings, in the order of their first addresses.
func toAnnounce(endpoints []Endpoint, listings []listing) []announced {
	all := make([]announced, 0, len(endpoints))
	for i := range endpoints {
		e := &endpoints[i]
		if len(e.Addresses) == 0 {
			continue // a policy has removed them
		}
		target := e.Addresses[0]
		for len(listings) > 0 && listings[0].target != target && listings[0].target.Compare(target) < 0 {
			listings = listings[1:]
		}
		if len(listings) > 0 && listings[0].entry.Addresses[0].Addr() == target.Addr() && sameButForFirstAddress(listings[0].entry, e) {
			all = append(all, announced{listings[0].entry, target.Port()})
			continue
		}
		own := *e
		own.Addresses = slices.Clone(e.Addresses)
		all = append(all, announced{&own, target.Port()})
	}
	// A policy may change the order, or even give two endpoints one address. The later one then counts.
	slices.SortStableFunc(all, func(a, b announced) int { return a.target().Compare(b.target()) })
	kept := all[:0]
	for i, a := range all {
		if i+1 == len(all) || a.target() != all[i+1].target() {
			kept = append(kept, a)
		}
	}
	return kept
}

func sameButForFirstAddress(a, b *Endpoint) bool {
	return a.Ready == b.Ready && a.Serving == b.Serving && a.Terminating == b.Terminating &&
		a.Pod == b.Pod && a.PodUID == b.PodUID && a.Node == b.Node && a.Zone == b.Zone &&
		slices.Equal(a.Addresses[1:], b.Addresses[1:]) && slices.Equal(a.ForZones, b.ForZones) && slices.Equal(a.ForNodes, b.ForNodes)
}
