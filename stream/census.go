package stream

import (
	"fmt"

	"github.com/google/btree"
)

// tableDegree is small because each change copies the nodes on its path.
const tableDegree = 8

// A census works out the health of a merge from that of its members. It keeps running
// totals, so that a change of one member costs about the same in a merge of any size.
type census struct {
	table   table
	failing *btree.BTreeG[*member]

	synced, answered, usable, following int // how many of the members

	rosterUsable bool
	started      bool // at some moment, the roster and all members had answered
}

func newCensus(hasRoster bool, opts MergeOptions) *census {
	byName := func(a, b *member) bool { return a.name < b.name }
	return &census{
		table: table{
			byName: btree.NewWithFreeListG(tableDegree, byName, btree.NewFreeListG[*member](0)),
			roster: Health{Synced: !hasRoster}, hasRoster: hasRoster, byNamespace: opts.ByNamespace,
		},
		failing: btree.NewG(tableDegree, byName), rosterUsable: !hasRoster,
	}
}

func (c *census) setRoster(h Health) (changed bool) {
	roster := Health{Synced: h.Synced, Err: h.Err}
	changed = !roster.same(c.table.roster) || h.Usable() != c.rosterUsable
	c.table.roster, c.rosterUsable = roster, h.Usable()
	return changed
}

func (c *census) set(name string, h Health) {
	m := &member{name, h}
	if old, replaced := c.table.byName.ReplaceOrInsert(m); replaced {
		c.forget(old)
	}
	if c.count(h, 1); h.Err != nil {
		c.failing.ReplaceOrInsert(m)
	}
	c.table.nested = c.table.nested || h.parts != nil
}

func (c *census) remove(name string) {
	if old, removed := c.table.byName.Delete(&member{name: name}); removed {
		c.forget(old)
	}
}

func (c *census) forget(m *member) {
	if c.count(m.health, -1); m.health.Err != nil {
		c.failing.Delete(m)
	}
}

func (c *census) count(h Health, step int) {
	add := func(total *int, holds bool) {
		if holds {
			*total += step
		}
	}
	add(&c.synced, h.Synced)
	add(&c.answered, h.answered())
	add(&c.usable, h.Usable())
	add(&c.following, h.following())
}

func (c *census) allAnswered() bool { return c.rosterUsable && c.answered == c.table.byName.Len() }

// health returns the health of the whole. If several members are stale, the reason is that of the first by name.
func (c *census) health() Health {
	frozen := c.table
	frozen.byName = c.table.byName.Clone()
	h := Health{Synced: frozen.roster.Synced && c.synced == frozen.byName.Len()}
	// The reason is wrapped, so that it can be told from any that a later stage sets.
	if frozen.roster.Err != nil {
		h.Err = fmt.Errorf("%w", frozen.roster.Err)
	} else if first, ok := c.failing.Min(); ok {
		h.Err = fmt.Errorf("%s: %w", first.name, first.health.Err)
	}
	c.started = c.started || c.allAnswered()
	h.parts = &parts{
		layout: &frozen, synced: h.Synced, err: h.Err,
		answered: c.started || !c.rosterUsable && h.Err != nil, usable: c.started && c.usable > 0, following: c.following > 0,
	}
	return h
}
