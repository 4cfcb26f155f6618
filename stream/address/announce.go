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

// told is what the reader's endpoints of one Service were chosen from.
type told struct {
	layout layout
	census census

	// The choice of a user's policy cannot be made again, so it is kept.
	offered, chosen []announced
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

// revise returns the endpoints that the reader had, and those that it gets. If it can, it looks at
// only the addresses whose entries have changed, so that a large Service costs little more than a small one.
func (a *announcer) revise(s *service) (before, after []announced) {
	was, now := s.told, &s.told
	now.layout = s.now
	before, after, isEdit := a.offerEdited(&was, now)
	if a.own != nil {
		if isEdit {
			now.offered = patch(now.offered, before, after, s.now)
		} else {
			now.offered = a.offerAll(now)
		}
		now.chosen = applyPolicy(a.own, now.offered)
		return was.chosen, now.chosen
	}
	if !isEdit || now.census.rules() != was.census.rules() {
		before, after = a.offer(plainSlices(was.layout.slices), was.layout.port), a.offerAll(now)
	}
	return a.choose(before, &was.census), a.choose(after, &now.census)
}

// offerEdited returns the endpoints at the addresses that differ between two layouts, and corrects the later
// census for them. It does nothing and returns false if more than one slice's entries have changed.
func (a *announcer) offerEdited(was, now *told) (before, after []announced, ok bool) {
	edited, ok := editedAddresses(was.layout, now.layout)
	if !ok {
		return nil, nil, false
	}
	if was.census.isDualStack(edited) {
		edited = withPartners(edited, was.layout, now.layout)
	}
	before, after = a.offer(was.layout.entriesAt(edited), was.layout.port), a.offer(now.layout.entriesAt(edited), now.layout.port)
	a.count(&now.census, before, -1)
	a.count(&now.census, after, 1)
	return before, after, true
}

// offerAll returns all the endpoints of a layout, and takes their census.
func (a *announcer) offerAll(now *told) []announced {
	all := a.offer(plainSlices(now.layout.slices), now.layout.port)
	now.census = census{}
	a.count(&now.census, all, 1)
	return all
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

func sameButForFirstAddress(a, b *Endpoint) bool {
	return a.Ready == b.Ready && a.Serving == b.Serving && a.Terminating == b.Terminating &&
		a.Pod == b.Pod && a.PodUID == b.PodUID && a.Node == b.Node && a.Zone == b.Zone &&
		slices.Equal(a.Addresses[1:], b.Addresses[1:]) && slices.Equal(a.ForZones, b.ForZones) && slices.Equal(a.ForNodes, b.ForNodes)
}
