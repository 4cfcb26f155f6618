package stream

import (
	"cmp"
	"strings"

	"github.com/google/btree"

	"github.com/kubestream/kubestream/internal/scope"
)

// A table is the layout of a merge.
type table struct {
	byName      *btree.BTreeG[*member]
	roster      Health // it answers for the keys that no member could hold
	hasRoster   bool
	byNamespace bool
	nested      bool // some member has had parts of its own
}

type member struct {
	name   string
	health Health
}

// named returns the member that an origin starts with, and the rest of the origin. A name may contain "/".
func (t *table) named(origin string) (found *member, rest string) {
	for end := len(origin); end > 0; end = strings.LastIndexByte(origin[:end], '/') {
		if found, ok := t.byName.Get(&member{name: origin[:end]}); ok {
			return found, strings.TrimPrefix(origin[end:], "/")
		}
	}
	return nil, ""
}

// holder returns the one member that could hold key, and the key as that member would have it.
// If there is no such member, anyMember says whether that is because each of them could.
func (t *table) holder(key Key) (found *member, inner Key, anyMember bool) {
	if t.byNamespace && key.Namespace != "" {
		found, _ = t.byName.Get(&member{name: key.Namespace})
		_, key.Origin, _ = strings.Cut(key.Origin, "/")
		return found, key, false
	}
	anyMember = key.Origin == ""
	found, key.Origin = t.named(key.Origin)
	return found, key, anyMember
}

func (t *table) of(whole Health, key Key) Health {
	switch found, inner, anyMember := t.holder(key); {
	case found != nil:
		return found.health.For(inner)
	case !anyMember:
		return t.roster
	case t.nested && key.Namespace != "" && !whole.OK():
		// Each cluster may be divided by namespace, and then its other namespaces do not matter.
		whole.Synced, whole.Err = t.roster.Synced, t.roster.Err
		t.byName.Ascend(func(m *member) bool {
			part := m.health.For(key)
			whole.Synced, whole.Err = whole.Synced && part.Synced, cmp.Or(whole.Err, part.Err)
			return true
		})
	}
	return whole
}

func (t *table) member(origin string) (Health, bool) {
	if found, rest := t.named(origin); found != nil {
		return found.health.member(rest)
	}
	return Health{}, false
}

func (t *table) members(prefix string, yield func(string, Health) bool) bool {
	more := prefix == "" || !t.hasRoster || yield(prefix, t.roster)
	t.byName.Ascend(func(m *member) bool {
		if origin := scope.JoinOrigins(prefix, m.name); m.health.parts == nil {
			more = more && yield(origin, m.health)
		} else {
			more = more && m.health.members(origin, yield)
		}
		return more
	})
	return more
}

func (t *table) origins(prefix string, key Key, yield func(string) bool) bool {
	found, inner, anyMember := t.holder(key)
	more := true
	visit := func(m *member) bool {
		more = m.health.origins(scope.JoinOrigins(prefix, m.name), inner, yield)
		return more
	}
	if found != nil {
		visit(found)
	} else if anyMember {
		t.byName.Ascend(visit)
	}
	return more
}

// A pair is the layout of [Health.And]. The keys are those of main.
type pair struct{ main, other Health }

func (p pair) of(_ Health, key Key) Health { return p.main.For(key).And(p.other.For(key)) }

func (p pair) member(origin string) (Health, bool) {
	main, inMain := p.main.member(origin)
	other, inOther := p.other.member(origin)
	switch {
	case inMain && inOther:
		return main.And(other), true
	case inMain || p.main.parts != nil:
		return main, inMain
	default:
		return other, inOther
	}
}

func (p pair) members(prefix string, yield func(string, Health) bool) bool {
	if p.main.parts == nil {
		return p.other.members(prefix, yield)
	}
	return p.main.members("", func(origin string, part Health) bool {
		if other, ok := p.other.member(origin); ok {
			part = Health{Synced: part.Synced && other.Synced, Err: cmp.Or(part.Err, other.Err)}
		}
		return yield(scope.JoinOrigins(prefix, origin), part)
	})
}

func (p pair) origins(prefix string, key Key, yield func(string) bool) bool {
	return p.main.origins(prefix, key, yield)
}

// A pool is the layout of [Health.Pooled].
type pool struct{ Health }

func (pool) of(whole Health, _ Key) Health { return whole }

// origins starts with the pool's own, since an object that depends on all members usually has no origin.
func (p pool) origins(prefix string, key Key, yield func(string) bool) bool {
	return yield(prefix) && p.Health.origins(prefix, key, yield)
}
