package stream

import (
	"strings"

	"github.com/google/btree"
)

// A memberMap is the immutable map from the name of each member of a merge to its health. A [Health] points
// to it, so it travels with each event, and no stage has to fold the markers of the members for itself.
//
// A member that is itself a merge has its own map in its health. Copying that into the
// outer map would make each change of one namespace cost as much as its whole cluster.
type memberMap struct {
	byName        *btree.BTreeG[*memberHealth]
	memberList    Health // answers for the keys that no member could hold
	hasMemberList bool
	byNamespace   bool // see MergeOptions
	nested        bool // some member has had members of its own

	// Set by Health.And and Health.Pooled.
	also   []Health // of the other streams that each key depends on
	pooled *Health  // if set, it answers for every key

	// made is the health that was made with this map. A later stage may
	// make its own copy worse than that, and the difference then holds for every member.
	made Health
	summary
}

type memberHealth struct {
	name   string
	health Health
}

// A summary has the facts about all members that Synced and Err do not show.
type summary struct {
	answered bool // each member has listed or failed
	usable   bool // see Health.Usable
	anyOK    bool // some member is following its server
}

func (m *memberMap) get(name string) *memberHealth {
	found, _ := m.byName.Get(&memberHealth{name: name})
	return found
}

// split returns the member whose name an origin starts with, or nil, and the rest of the origin. A name may contain "/".
func (m *memberMap) split(origin string) (found *memberHealth, rest string) {
	for end := len(origin); end > 0; end = strings.LastIndexByte(origin[:end], '/') {
		if found := m.get(origin[:end]); found != nil {
			return found, strings.TrimPrefix(origin[end:], "/")
		}
	}
	return nil, ""
}

// eachBelow visits the members whose names start with name and a slash.
func (m *memberMap) eachBelow(name string, visit func(*memberHealth)) {
	const afterSlash = '/' + 1
	m.byName.AscendRange(&memberHealth{name: name + "/"}, &memberHealth{name: name + string(afterSlash)}, func(below *memberHealth) bool {
		visit(below)
		return true
	})
}

// overlaps reports whether some member has this origin, or one that starts with it.
func (m *memberMap) overlaps(origin string) (overlaps bool) {
	if found, rest := m.split(origin); found != nil {
		return rest == "" || found.health.members != nil && found.health.members.overlaps(rest)
	}
	m.eachBelow(origin, func(*memberHealth) { overlaps = true })
	return overlaps
}

// anyCouldHold reports whether a key lacks what would name its member.
func (m *memberMap) anyCouldHold(key Key) bool {
	return key.Origin == "" && (!m.byNamespace || key.Namespace == "")
}

// holder returns the member that a key names, or nil, and the key as that member would have it.
func (m *memberMap) holder(key Key) (*memberHealth, Key) {
	if m.byNamespace && key.Namespace != "" {
		_, key.Origin, _ = strings.Cut(key.Origin, "/")
		return m.get(key.Namespace), key
	}
	found, rest := m.split(key.Origin)
	key.Origin = rest
	return found, key
}

// healthFor returns the health of the members that could hold key. Whole is the health that has this map.
func (m *memberMap) healthFor(key Key, whole Health) Health {
	switch {
	case m.pooled != nil:
		return *m.pooled
	case !m.anyCouldHold(key):
		if found, inner := m.holder(key); found != nil {
			return found.health.For(inner)
		}
		return m.memberList
	case m.nested && key.Namespace != "" && !whole.OK():
		// Each cluster may be divided by namespace, and then its other namespaces do not matter.
		all := m.memberList
		m.byName.Ascend(func(each *memberHealth) bool {
			all = all.andStatus(each.health.For(key))
			return true
		})
		whole.Synced, whole.Err = all.Synced, all.Err
	}
	return whole
}
