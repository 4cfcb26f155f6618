package address

import (
	"net/netip"
	"slices"
	"sort"
	"strings"
)

// mostEdited is the number of addresses beyond which a search for each costs more than a look at all.
const mostEdited = 64

// editedAddresses returns the addresses whose entries differ between two layouts, in order. It returns false
// unless one slice has taken the place of another with the same ports, which is how nearly every update looks.
func editedAddresses(before, after layout) (edited []netip.Addr, ok bool) {
	old, fresh := before.onlyEnded(), after.newest
	if old == nil || len(after.slices) != len(before.slices) || fresh == nil {
		return nil, false
	}
	if !before.isSearchable() || !fresh.searchable || !slices.Equal(old.Ports, fresh.Ports) {
		return nil, false
	}
	from, to := old.Endpoints, fresh.Endpoints
	for len(from)+len(to) > 0 && len(edited) <= mostEdited {
		switch {
		case len(to) == 0 || len(from) > 0 && from[0].ip().Less(to[0].ip()):
			edited, from = append(edited, from[0].ip()), from[1:]
		case len(from) == 0 || to[0].ip().Less(from[0].ip()):
			edited, to = append(edited, to[0].ip()), to[1:]
		default:
			if !sameButForFirstAddress(&from[0], &to[0]) {
				edited = append(edited, to[0].ip())
			}
			from, to = from[1:], to[1:]
		}
	}
	return slices.Compact(edited), len(edited) <= mostEdited
}

// onlyEnded returns the one slice that is no longer the present state, or nil if there are more or none.
func (l layout) onlyEnded() (ended *heldSlice) {
	for _, held := range l.slices {
		if held.end == 0 {
			continue
		}
		if ended != nil {
			return nil
		}
		ended = held
	}
	return ended
}

func (l layout) isSearchable() bool {
	return !slices.ContainsFunc(l.slices, func(held *heldSlice) bool { return !held.searchable })
}

// entriesAt returns the parts of the slices that have one of these addresses. The slices must be searchable.
func (l layout) entriesAt(addresses []netip.Addr) (parts []Slice) {
	for _, held := range l.slices {
		for _, ip := range addresses {
			all := held.Endpoints
			first := sort.Search(len(all), func(i int) bool { return !all[i].ip().Less(ip) })
			end := first
			for end < len(all) && all[end].ip() == ip {
				end++
			}
			if end > first {
				parts = append(parts, Slice{Ports: held.Ports, Endpoints: all[first:end]})
			}
		}
	}
	return parts
}

// withPartners adds the other addresses of each pod that has or had one of these, since a pod's two addresses make one endpoint.
func withPartners(edited []netip.Addr, before, after layout) []netip.Addr {
	var pods []string
	for _, part := range append(before.entriesAt(edited), after.entriesAt(edited)...) {
		for i := range part.Endpoints {
			pods = append(pods, part.Endpoints[i].Pod.Name)
		}
	}
	slices.Sort(pods)
	pods = slices.Compact(pods)
	for _, held := range after.slices { // what only the earlier layout has is among the edited
		all := held.byPod()
		for _, name := range pods {
			i := sort.Search(len(all), func(i int) bool { return all[i].Pod.Name >= name })
			for ; i < len(all) && all[i].Pod.Name == name; i++ {
				edited = append(edited, all[i].ip())
			}
		}
	}
	slices.SortFunc(edited, netip.Addr.Compare)
	return slices.Compact(edited)
}

// byPod returns the entries that are pods, in the order of their names.
func (h *heldSlice) byPod() []*Endpoint {
	if h.pods == nil {
		h.pods = make([]*Endpoint, 0, len(h.Endpoints))
		for i := range h.Endpoints {
			if e := &h.Endpoints[i]; e.Pod.Name != "" {
				h.pods = append(h.pods, e)
			}
		}
		slices.SortFunc(h.pods, func(a, b *Endpoint) int { return strings.Compare(a.Pod.Name, b.Pod.Name) })
	}
	return h.pods
}

func isSearchable(endpoints []Endpoint) bool {
	for i := range endpoints {
		if len(endpoints[i].Addresses) != 1 || i > 0 && endpoints[i].ip().Less(endpoints[i-1].ip()) {
			return false
		}
	}
	return true
}

func (e *Endpoint) ip() netip.Addr { return e.Addresses[0].Addr() }
