package address

import "slices"

// This file applies a policy of the user's own, which must get every endpoint of a Service at each change.

// patch makes an edit in the endpoints of a Service, which is far cheaper than merging its slices again.
func patch(all, before, after []announced, now layout) []announced {
	for _, old := range before {
		if _, stays := search(after, old); !stays {
			i, _ := search(all, old)
			all = slices.Delete(all, i, i+1)
		}
	}
	for _, fresh := range after {
		if _, stays := search(before, fresh); !stays {
			i, _ := search(all, fresh)
			all = slices.Insert(all, i, fresh)
		}
	}
	// The entries that have not changed would otherwise keep the slice's earlier state alive.
	port, _ := now.port(&now.newest.Slice)
	for n := range now.newest.Endpoints {
		fresh := announced{&now.newest.Endpoints[n], port}
		if i, same := search(all, fresh); same {
			all[i] = fresh
		}
	}
	return all
}

// search returns the place for an endpoint in a sorted list, and whether an equal one is there.
func search(list []announced, e announced) (int, bool) {
	i, found := slices.BinarySearchFunc(list, e, compareTargets)
	return i, found && sameButForFirstAddress(list[i].entry, e.entry)
}

// applyPolicy returns the endpoints that a policy makes of those offered, in the order of their first addresses.
func applyPolicy(policy func([]Endpoint) []Endpoint, offered []announced) []announced {
	if len(offered) == 0 {
		return nil
	}
	endpoints := policy(endpointsOf(offered))
	all, inOrder := make([]announced, 0, len(endpoints)), true
	for i := range endpoints {
		e := &endpoints[i]
		if len(e.Addresses) == 0 {
			continue // the policy has removed them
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
		all, inOrder = append(all, announced{&own, target.Port()}), false
	}
	if inOrder {
		return all
	}
	// A policy may change the order, or even give two endpoints one address. The later one then counts.
	slices.Reverse(all)
	slices.SortStableFunc(all, compareTargets)
	return slices.CompactFunc(all, func(a, b announced) bool { return a.target() == b.target() })
}
