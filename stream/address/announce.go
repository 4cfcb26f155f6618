package address

import (
	"net/netip"
	"reflect"
	"slices"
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

// endpoint returns what the reader gets, in a stream whose Service has this origin.
func (a announced) endpoint(origin string) Endpoint {
	e := *a.entry
	e.Addresses = slices.Clone(e.Addresses)
	e.Addresses[0] = a.target()
	if e.Pod.Name != "" {
		e.Pod.Origin = origin // so that the key finds the pod in a merge of the same clusters
	}
	return e
}

// told is what the reader has of one Service.
type told struct {
	endpoints []announced

	// If the choice was plain, it can be made again, so its layout is kept in place of its endpoints.
	plain  layout
	count  int // of the endpoints in the plain choice; zero if the choice was not plain
	isIPv4 bool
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

// announce works out the endpoints of some Services again, and returns how they differ from those
// announced. So an endpoint that moves to another slice within a batch causes no event.
func (a *announcer) announce(changed services) changes[Endpoint] {
	revisions := make([]revision, 0, len(changed))
	for key, s := range changed {
		before, after, ok := a.reviseEdited(s)
		if !ok {
			before, after = a.reviseAll(s)
		}
		revisions = append(revisions, revision{key, s, before, after})
	}
	return changesOf(revisions)
}

// reviseAll chooses the endpoints of a Service anew. It returns those that the reader had, and those that it gets.
func (a *announcer) reviseAll(s *service) (before, after []announced) {
	before = s.told.endpoints
	if was := s.told.plain; s.told.count > 0 {
		before = a.choosePlainly(a.listingsOf(plainSlices(was.slices), was.port))
	}
	s.told = told{}
	listings := a.listingsOf(plainSlices(s.now.slices), s.now.port)
	if len(listings) == 0 {
		return before, nil
	}
	isIPv4 := listings[0].target.Addr().Is4()
	if isIPv4 == listings[len(listings)-1].target.Addr().Is4() && (a.policy == nil || a.isUsable) {
		after = a.choosePlainly(listings)
		if len(after) > 0 {
			s.told = told{plain: s.now, count: len(after), isIPv4: isIPv4}
			return before, after
		}
	}
	endpoints := pairUp(listings)
	if a.policy != nil {
		endpoints = a.policy(endpoints)
	}
	s.told.endpoints = toAnnounce(endpoints, listings)
	return before, s.told.endpoints
}

// choosePlainly judges each address by itself. That is right for a Service with one IP family if there is no
// policy, and for Usable while an endpoint is ready. It spares the copy of every endpoint that a policy needs.
func (a *announcer) choosePlainly(listings []listing) []announced {
	kept := make([]announced, 0, len(listings))
	for _, l := range listings {
		if a.policy == nil || l.entry.Ready {
			kept = append(kept, l.asAnnounced())
		}
	}
	return kept
}

// reviseEdited is reviseAll for only the addresses whose entries have changed, so that a large Service costs little
// more than a small one. It does nothing and returns false unless the choice was plain, and stays so.
func (a *announcer) reviseEdited(s *service) (before, after []announced, ok bool) {
	was := s.told.plain
	if s.told.count == 0 {
		return nil, nil, false
	}
	edited, ok := editedAddresses(was, s.now)
	if !ok || slices.ContainsFunc(edited, func(ip netip.Addr) bool { return ip.Is4() != s.told.isIPv4 }) {
		return nil, nil, false
	}
	before = a.choosePlainly(a.listingsOf(was.entriesAt(edited), was.port))
	after = a.choosePlainly(a.listingsOf(s.now.entriesAt(edited), s.now.port))
	count := s.told.count - len(before) + len(after)
	if count == 0 {
		return nil, nil, false
	}
	s.told.plain, s.told.count = s.now, count
	return before, after, true
}

func (l listing) asAnnounced() announced {
	if len(l.entry.Addresses) == 1 {
		return announced{l.entry, l.target.Port()}
	}
	own := *l.entry // of a Slice that was made by hand
	own.Addresses = []netip.AddrPort{l.target}
	return announced{&own, l.target.Port()}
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
