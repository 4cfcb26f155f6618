package address

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubestream/kubestream/stream"
)

// A revision has the endpoints of one Service before and after a batch, in the order of their addresses.
// It may leave out those that have not changed.
type revision struct {
	key           stream.Key
	service       *service
	before, after []announced
}

// changesOf returns the changes that lead from before to after.
func changesOf(revisions []revision) changes[Endpoint] {
	slices.SortFunc(revisions, func(a, b revision) int { return compareServices(a.key, b.key) })
	growth := 0
	for _, r := range revisions {
		growth += max(0, len(r.after)-len(r.before))
	}
	all := differences{added: make([]difference, 0, growth)}
	for i := range revisions {
		all.add(&revisions[i])
	}
	return all.inOrder()
}

// A difference is a change of one endpoint, in a tenth of the memory that its event takes.
type difference struct {
	of       *revision
	name     string // of the event's key
	old, now announced
	cause    stream.Cause
}

func (d *difference) event() stream.Event[Endpoint] {
	origin := d.of.key.Origin
	ev := stream.Event[Endpoint]{Key: d.of.key.WithName(d.name), Cursor: d.of.service.cursor, Cause: d.cause}
	switch {
	case d.now.entry == nil:
		ev.Type, ev.Object = stream.Deleted, d.old.endpoint(origin)
		ev.Final = ev.Object
	case d.old.entry == nil:
		ev.Type, ev.Object = stream.Added, d.now.endpoint(origin)
	default:
		ev.Type, ev.Object, ev.Old = stream.Modified, d.now.endpoint(origin), d.old.endpoint(origin)
	}
	ev.UID = ev.Object.PodUID
	return ev
}

// differences are those of one batch: the deletes, the modifications and the additions.
type differences struct{ deleted, modified, added []difference }

func (all *differences) add(of *revision) {
	key, before, gone := of.key, of.before, stream.Removed
	if of.service.detached {
		gone = stream.Detached
	}
	start := *all
	withdraw := func(old announced, cause stream.Cause) {
		all.deleted = append(all.deleted, difference{of: of, name: nameOf(key, old), old: old, cause: cause})
	}
	introduce := func(now announced) {
		all.added = append(all.added, difference{of: of, name: nameOf(key, now), now: now})
	}
	for _, now := range of.after {
		if len(before) > 0 && before[0] == now {
			before = before[1:]
			continue
		}
		for len(before) > 0 && before[0].target().Compare(now.target()) < 0 {
			withdraw(before[0], gone)
			before = before[1:]
		}
		if len(before) == 0 || before[0].target() != now.target() {
			introduce(now)
			continue
		}
		switch old := before[0]; {
		case old.entry.PodUID != now.entry.PodUID:
			withdraw(old, stream.Replaced)
			introduce(now)
		case !sameButForFirstAddress(old.entry, now.entry):
			all.modified = append(all.modified, difference{of: of, name: nameOf(key, now), old: old, now: now})
		}
		before = before[1:]
	}
	for _, old := range before {
		withdraw(old, gone)
	}
	// Sorting each Service by itself, while it is in the CPU's cache, leaves inOrder next to nothing to do.
	sortByKey(all.deleted[len(start.deleted):])
	sortByKey(all.modified[len(start.modified):])
	sortByKey(all.added[len(start.added):])
}

func (all *differences) inOrder() changes[Endpoint] {
	deleted, modified, added := all.deleted, all.modified, all.added
	sortByKey(deleted)
	sortByKey(modified)
	sortByKey(added)
	return changes[Endpoint]{len(deleted) + len(modified) + len(added), func(i int) stream.Event[Endpoint] {
		switch {
		case i < len(deleted):
			return deleted[i].event()
		case i < len(deleted)+len(modified):
			return modified[i-len(deleted)].event()
		default:
			return added[i-len(deleted)-len(modified)].event()
		}
	}}
}

func sortByKey(list []difference) {
	slices.SortFunc(list, func(a, b difference) int {
		if a.of == b.of {
			return strings.Compare(a.name, b.name)
		}
		return a.of.key.WithName(a.name).Compare(b.of.key.WithName(b.name))
	})
}

// nameOf returns the name in the key of an endpoint, as in "web/10.0.0.1:8080".
func nameOf(service stream.Key, a announced) string {
	var room [128]byte
	name := append(room[:0], service.Name...)
	if len(name) > 0 {
		name = append(name, '/')
	}
	return string(a.target().AppendTo(name))
}

// compareServices gives Services the order that the keys of their endpoints have, in which "web-2/" comes before "web/".
func compareServices(a, b stream.Key) int {
	return cmp.Or(a.WithName("").Compare(b.WithName("")), strings.Compare(a.Name+"/", b.Name+"/"))
}
