package stream

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// ErrAmbiguous is the error for a key that lacks its origin, when several members of a merge have such an object.
var ErrAmbiguous = errors.New("the key needs an origin")

// parts are what a Health is made of. They never change, so they travel with each event
// through every stage, and no stage has to fold the markers of the members for itself.
type parts struct {
	layout

	// The Health as it was made. A later stage may make its copy worse, and that then holds for every part.
	synced bool
	err    error

	answered  bool // each member has listed or failed
	usable    bool
	following bool // some member is OK
}

// A layout says how the parts of a Health divide the keys.
type layout interface {
	// of returns the health that answers for key. Whole is the health that has this layout.
	of(whole Health, key Key) Health

	// member returns the health of the member with this origin, if there is one.
	member(origin string) (Health, bool)

	// members and origins report whether yield has accepted everything. Both put prefix before each origin.
	members(prefix string, yield func(string, Health) bool) bool
	origins(prefix string, key Key, yield func(string) bool) bool
}

// Usable reports whether there is a view to work with. Without a merge, that is the same as Synced.
// A merge is usable once each of its members has listed or failed, provided that one has listed.
func (h Health) Usable() bool {
	return h.Synced || h.parts != nil && h.parts.usable && !h.parts.synced
}

// For returns the health of the members that could hold key. If that is not Synced, a view
// that lacks the key does not know whether the object exists. Without a merge, For returns h.
func (h Health) For(key Key) Health {
	if h.parts == nil {
		return h
	}
	return h.restrict(h.parts.of(h, key))
}

// Of returns the health of one member of a merge. An origin that is no member is not Synced.
// The empty origin is the whole.
func (h Health) Of(origin string) Health {
	if _, ok := h.member(origin); !ok {
		return Health{}
	}
	return h.For(Key{Origin: origin})
}

// Members yields the origin and the health of each member of a merge, ordered by name. A member that
// is itself a merge is replaced by its own members, and by its roster if it has one.
func (h Health) Members() iter.Seq2[string, Health] {
	return func(yield func(string, Health) bool) { h.members("", yield) }
}

// Locate finds an object that a view lacks under the given key, because the key's origin is missing or
// comes from another stream. It asks has about the key in each member that could hold the object, and
// returns the one that has accepts, or else key itself. If has accepts several, the error wraps [ErrAmbiguous].
func (h Health) Locate(key Key, has func(Key) bool) (Key, error) {
	var found []string
	h.origins("", key, func(origin string) bool {
		if !slices.Contains(found, origin) && has(Key{origin, key.Namespace, key.Name}) {
			found = append(found, origin)
		}
		return len(found) < 2
	})
	switch len(found) {
	case 2:
		return key, fmt.Errorf("%w: both %q and %q have %s", ErrAmbiguous, found[0], found[1], key)
	case 1:
		key.Origin = found[0]
	}
	return key, nil
}

// And returns the health of a view whose every object also depends on the same member of another stream.
func (h Health) And(other Health) Health {
	both := Health{Synced: h.Synced && other.Synced, Err: cmp.Or(h.Err, other.Err)}
	if h.parts != nil || other.parts != nil {
		both.parts = &parts{
			layout: pair{h, other}, synced: both.Synced, err: both.Err,
			answered: h.answered() && other.answered(), usable: h.Usable() && other.Usable(), following: h.following() && other.following(),
		}
	}
	return both
}

// Pooled returns the health of a view whose every object depends on all members, such as a sum over clusters.
func (h Health) Pooled() Health {
	if h.parts != nil {
		h.parts = &parts{
			layout: pool{h}, synced: h.Synced, err: h.Err,
			answered: h.answered(), usable: h.Usable(), following: h.following(),
		}
	}
	return h
}

// answered reports whether nothing is still waiting for its first answer.
func (h Health) answered() bool {
	if h.parts == nil || h.addsErr() {
		return h.Synced || h.Err != nil
	}
	return h.Synced || h.parts.answered
}

// following reports whether some part of the view is following its server.
func (h Health) following() bool {
	return h.OK() || h.parts != nil && h.parts.following && h.Usable() && !h.addsErr()
}

// addsErr reports whether h has been given a reason that its parts do not explain, such as the end of the stream.
func (h Health) addsErr() bool { return h.Err != nil && !errors.Is(h.Err, h.parts.err) }

// ended returns the health of a pipeline that has ended, so that none of its parts is following any more.
func (h Health) ended(reason error) Health {
	if h.Err = reason; h.parts != nil {
		// New parts make this differ from a health in which only one member has the same reason.
		unexplained := *h.parts
		unexplained.err, h.parts = nil, &unexplained
	}
	return h
}

// restrict applies to one part what has been done to h since it was made.
func (h Health) restrict(part Health) Health {
	if h.parts.synced && !h.Synced {
		part.Synced = false
	}
	if h.addsErr() {
		part.Err = h.Err
	}
	return part
}

func (h Health) same(other Health) bool { return h.like(other) && sameReason(h.Err, other.Err) }

func sameReason(a, b error) bool {
	return (a == nil) == (b == nil) && (a == nil || a.Error() == b.Error())
}

func (h Health) member(origin string) (Health, bool) {
	if origin == "" || h.parts == nil {
		return h, origin == ""
	}
	part, ok := h.parts.member(origin)
	return h.restrict(part), ok
}

func (h Health) members(prefix string, yield func(string, Health) bool) bool {
	return h.parts == nil || h.parts.members(prefix, func(origin string, part Health) bool { return yield(origin, h.restrict(part)) })
}

func (h Health) origins(prefix string, key Key, yield func(string) bool) bool {
	if h.parts == nil {
		return yield(prefix)
	}
	return h.parts.origins(prefix, key, yield)
}
