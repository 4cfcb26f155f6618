package stream

import (
	"fmt"
	"strings"

	"github.com/google/btree"

	"github.com/kubestream/kubestream/internal/pipe"
)

// treeDegree is small because each change copies the nodes on its path.
const treeDegree = 8

// A tally works out the health of a merge from that of its members. It keeps running
// totals, so that a change of one member costs about the same in a merge of any size.
type tally struct {
	members memberMap                    // each Health gets a copy of it
	failing *btree.BTreeG[*memberHealth] // the members that have an Err

	synced, answered, usable, anyOK int // how many members are so

	memberListUsable bool
	started          bool  // at some moment, the member list and all members had answered
	collision        error // set once two members have had the same origin
}

func newTally(hasMemberList bool, opts MergeOptions) *tally {
	byName := func(a, b *memberHealth) bool { return a.name < b.name }
	return &tally{
		members: memberMap{
			byName:        btree.NewWithFreeListG(treeDegree, byName, btree.NewFreeListG[*memberHealth](0)),
			memberList:    Health{Synced: !hasMemberList},
			hasMemberList: hasMemberList,
			byNamespace:   opts.ByNamespace,
		},
		failing:          btree.NewG(treeDegree, byName),
		memberListUsable: !hasMemberList,
	}
}

func (t *tally) setMemberList(h Health) (changed bool) {
	memberList := Health{Synced: h.Synced, Err: h.Err}
	changed = !memberList.Equal(t.members.memberList) || h.Usable() != t.memberListUsable
	t.members.memberList, t.memberListUsable = memberList, h.Usable()
	return changed
}

func (t *tally) set(name string, h Health) {
	t.remove(name)
	m := &memberHealth{name, h}
	t.members.byName.ReplaceOrInsert(m)
	t.count(h, +1)
	if h.Err != nil {
		t.failing.ReplaceOrInsert(m)
	}
	t.members.nested = t.members.nested || h.members != nil
	if t.members.nested {
		t.checkOrigins(m)
	}
}

func (t *tally) remove(name string) {
	old, found := t.members.byName.Delete(&memberHealth{name: name})
	if found {
		t.count(old.health, -1)
		t.failing.Delete(old)
	}
}

func (t *tally) count(h Health, step int) {
	add := func(total *int, holds bool) {
		if holds {
			*total += step
		}
	}
	add(&t.synced, h.Synced)
	add(&t.answered, h.answered())
	add(&t.usable, h.Usable())
	add(&t.anyOK, h.anyOK())
}

// checkOrigins looks for two members with one origin, such as "east/prod", and "prod" inside "east".
// One of them must be changed, and the name of one must start with the name of the other.
func (t *tally) checkOrigins(changed *memberHealth) {
	check := func(outer, other *memberHealth) {
		inner := other.name[len(outer.name)+1:]
		if outer.health.members != nil && outer.health.members.overlaps(inner) {
			t.collision = pipe.Mistake(fmt.Sprintf("stream: the member %q and a member inside %q would share an origin: rename one of them", other.name, outer.name))
		}
	}
	t.members.eachBelow(changed.name, func(other *memberHealth) { check(changed, other) })
	for name := changed.name; strings.Contains(name, "/"); {
		name = name[:strings.LastIndexByte(name, '/')]
		if outer := t.members.get(name); outer != nil {
			check(outer, changed)
		}
	}
}

func (t *tally) allAnswered() bool { return t.memberListUsable && t.answered == t.members.byName.Len() }

// health returns the health of the whole. If several members are stale, the reason is that of the first by name.
func (t *tally) health() Health {
	members := t.members
	members.byName = members.byName.Clone()
	h := Health{Synced: members.memberList.Synced && t.synced == members.byName.Len()}
	// The reason is wrapped, so that it can be told from any that a later stage sets.
	if members.memberList.Err != nil {
		h.Err = fmt.Errorf("%w", members.memberList.Err)
	} else if first, ok := t.failing.Min(); ok {
		h.Err = fmt.Errorf("%s: %w", first.name, first.health.Err)
	}
	t.started = t.started || t.allAnswered()
	return h.withMembers(members, summary{
		answered: t.started || !t.memberListUsable && h.Err != nil,
		usable:   t.started && t.usable > 0,
		anyOK:    t.anyOK > 0,
	})
}
