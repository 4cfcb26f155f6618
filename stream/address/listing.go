package address

import (
	"net/netip"
	"slices"
)

// A listing is one address in a slice, with the chosen port.
type listing struct {
	target netip.AddrPort
	entry  *Endpoint
}

// compareListings orders by address, and puts the preferred entry for an address first.
func compareListings(a, b listing) int {
	if order := a.target.Compare(b.target); order != 0 {
		return order
	}
	return preference(b.entry, a.entry)
}

// A merger puts the listings of a Service in order. It keeps its room for the next call.
type merger struct{ all, spare []listing }

// listingsOf returns the preferred listing of each address, in the order of the addresses.
// The result is valid until the next call.
func (m *merger) listingsOf(service []Slice, port portChoice) []listing {
	clear(m.all)
	m.all = m.all[:0]
	m.add(service, port)
	m.all = slices.CompactFunc(m.all, func(a, b listing) bool { return a.target == b.target })
	return m.all
}

// add appends the listings of some slices, in order. A summary is already sorted, so a merge is far cheaper than a sort.
func (m *merger) add(service []Slice, port portChoice) {
	start := len(m.all)
	if len(service) > 1 {
		m.add(service[:len(service)/2], port)
		middle := len(m.all)
		m.add(service[len(service)/2:], port)
		m.merge(m.all[start:], middle-start)
		return
	}
	for s := range service {
		number, ok := port(&service[s])
		for i := 0; ok && i < len(service[s].Endpoints); i++ {
			e := &service[s].Endpoints[i]
			for _, listed := range e.Addresses {
				m.all = append(m.all, listing{netip.AddrPortFrom(listed.Addr(), number), e})
			}
		}
	}
	slices.SortFunc(m.all[start:], compareListings)
}

// merge sorts a list whose two parts, before and from middle, are sorted.
func (m *merger) merge(list []listing, middle int) {
	m.spare = append(m.spare[:0], list[:middle]...)
	left, right := m.spare, list[middle:]
	for i := 0; len(left) > 0; i++ {
		if len(right) > 0 && compareListings(right[0], left[0]) < 0 {
			list[i], right = right[0], right[1:]
		} else {
			list[i], left = left[0], left[1:]
		}
	}
	clear(m.spare)
}
