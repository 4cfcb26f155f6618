package address

import (
	"net/netip"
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
	endpoints []announced // if a user's policy has chosen them

	// Any other choice can be made again, so what it was made from is kept in place of its endpoints.
	layout layout
	census census
}

// An announcer turns the changes of Services into those of their endpoints.
type announcer struct {
	merger
	client   client
	keepsAll bool
	own      func([]Endpoint) []Endpoint // the policy, if it is the user's
}

func newAnnouncer(policy func([]Endpoint) []Endpoint) *announcer {
	if from, ok := clientOf(policy); ok {
		return &announcer{client: from}
	}
	return &announcer{keepsAll: policy == nil, own: policy}
}

// announce works out the endpoints of some Services again, and returns how they differ from those
// announced. So an endpoint that moves to another slice within a batch causes no event.
func (a *announcer) announce(changed services) changes[Endpoint] {
	revisions := make([]revision, 0, len(changed))
	for key, s := range changed {
		before, after := a.revise(s)
		revisions = append(revisions, revision{key, s, before, after})
	}
	return changesOf(revisions)
}

// revise returns the endpoints that the reader had, and those that it gets. It may leave out those that stay the same.
func (a *announcer) revise(s *service) (before, after []announced) {
	if a.own != nil {
		offered := a.offer(plainSlices(s.now.slices), s.now.port)
		before, s.told.endpoints = s.told.endpoints, nil
		if len(offered) > 0 {
			s.told.endpoints = toAnnounce(a.own(endpointsOf(offered)), offered)
		}
		return before, s.told.endpoints
	}
	if before, after, ok := a.reviseEdited(s); ok {
		return before, after
	}
	was := s.told
	before, after = a.offer(plainSlices(was.layout.slices), was.layout.port), a.offer(plainSlices(s.now.slices), s.now.port)
	s.told = told{layout: s.now}
	a.count(&s.told.census, after, 1)
	return a.choose(before, &was.census), a.choose(after, &s.told.census)
}

// reviseEdited looks at only the addresses whose entries have changed, so that a large Service costs little
// more than a small one. It does nothing and returns false if the change may bear on other addresses.
func (a *announcer) reviseEdited(s *service) (before, after []announced, ok bool) {
	was, recounted := s.told.layout, s.told.census
	edited, ok := editedAddresses(was, s.now)
	if !ok {
		return nil, nil, false
	}
	if recounted.isDualStack(edited) {
		edited = withPartners(edited, was, s.now)
	}
	before, after = a.offer(was.entriesAt(edited), was.port), a.offer(s.now.entriesAt(edited), s.now.port)
	a.count(&recounted, before, -1)
	a.count(&recounted, after, 1)
	if recounted.rules() != s.told.census.rules() {
		return nil, nil, false
	}
	s.told = told{layout: s.now, census: recounted}
	return a.choose(before, &recounted), a.choose(after, &recounted), true
}

// offer returns the endpoints that a policy can choose from.
func (a *announcer) offer(service []Slice, port portChoice) []announced {
	return pairUp(a.listingsOf(service, port))
}

func (a *announcer) count(in *census, endpoints []announced, delta int) {
	for _, e := range endpoints {
		in.count(e.entry, a.client, delta)
	}
}

// choose filters some of the endpoints of a Service in place. It spares the copy of each that a call of the policy needs.
func (a *announcer) choose(offered []announced, all *census) []announced {
	if a.keepsAll {
		return offered
	}
	kept, rules, inOrder := offered[:0], all.rules(), true
	for _, e := range offered {
		switch rest := a.client.narrow(e.entry, rules); rest {
		case nil:
		case e.entry:
			kept = append(kept, e)
		default: // a dual-stack pod has lost an address, which may be its first
			kept, inOrder = append(kept, announced{rest, rest.Addresses[0].Port()}), false
		}
	}
	if !inOrder {
		slices.SortFunc(kept, compareTargets)
	}
	return kept
}

func compareTargets(a, b announced) int { return a.target().Compare(b.target()) }

func (l listing) asAnnounced() announced {
	if len(l.entry.Addresses) == 1 {
		return announced{l.entry, l.target.Port()}
	}
	own := *l.entry // of a Slice that was made by hand
	own.Addresses = []netip.AddrPort{l.target}
	return announced{&own, l.target.Port()}
}

// toAnnounce returns the endpoints that a policy has made of those offered, in the order of their first addresses.
func toAnnounce(endpoints []Endpoint, offered []announced) []announced {
	all := make([]announced, 0, len(endpoints))
	for i := range endpoints {
		e := &endpoints[i]
		if len(e.Addresses) == 0 {
			continue // a policy has removed them
		}
		target := e.Addresses[0]
		for len(offered) > 0 && offered[0].target() != target && offered[0].target().Compare(target) < 0 {
			offered = offered[1:]
		}
		if len(offered) > 0 && offered[0].target() == target && sameButForFirstAddress(offered[0].entry, e) {
			all, offered = append(all, offered[0]), offered[1:]
			continue
		}
		own := *e
		own.Addresses = slices.Clone(e.Addresses)
		all = append(all, announced{&own, target.Port()})
	}
	// A policy may change the order, or even give two endpoints one address. The later one then counts.
	slices.SortStableFunc(all, compareTargets)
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
