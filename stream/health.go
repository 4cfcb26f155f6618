package stream

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/kubestream/kubestream/internal/scope"
)

// ErrAmbiguous is the error for a key that lacks its origin, when several members of a merge have such an object.
var ErrAmbiguous = errors.New("the key needs an origin")

// Health says whether a view can be trusted. After a merge it also has the health of each
// member: see [Health.For]. To change a Health in a stage, copy it and set the field.
type Health struct {
	// Synced is true once every input has delivered its first list.
	Synced bool

	// Err is the reason why an input is stale. It is nil if no input is stale.
	Err error

	members *memberMap // nil without a merge
}

// OK reports whether the view is complete and is following the server.
func (h Health) OK() bool { return h.Synced && h.Err == nil }

// Usable reports whether there is a view to work with. Without a merge, that is the same as Synced.
// A merge is usable once each of its members has listed or failed, provided that one has listed.
func (h Health) Usable() bool {
	return h.Synced || h.members != nil && h.members.usable && h.added().Synced
}

// Equal reports whether nothing has changed between two healths of one stream, for the whole
// or for any member. It compares errors by their text. Use it in place of ==, which may panic on an error.
func (h Health) Equal(other Health) bool {
	return h.Synced == other.Synced && h.members == other.members && sameReason(h.Err, other.Err)
}

func sameReason(a, b error) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return a.Error() == b.Error()
}

// String returns "ok", "not synced" or "stale", with the reason if there is one.
func (h Health) String() string {
	switch {
	case h.OK():
		return "ok"
	case h.Err == nil:
		return "not synced"
	case h.Synced:
		return "stale: " + h.Err.Error()
	}
	return "not synced: " + h.Err.Error()
}

// For returns the health of the members that could hold key. If that is not Synced, a view
// that lacks the key does not know whether the object exists. Without a merge, For returns h.
func (h Health) For(key Key) Health {
	if h.members == nil {
		return h
	}
	part := h.members.healthFor(key, h)
	for _, other := range h.members.also {
		if other := other.For(key); !other.OK() {
			part = part.And(other)
		}
	}
	return part.worsen(h.added())
}

// Of returns the health of one member of a merge. An origin that is no member is not Synced.
// The empty origin is the whole.
func (h Health) Of(origin string) Health {
	if _, ok := h.member(origin); !ok {
		return Health{}
	}
	return h.For(Key{Origin: origin})
}

// member returns the health of the member with this origin, if there is one.
func (h Health) member(origin string) (Health, bool) {
	if origin == "" || h.members == nil {
		return h, origin == ""
	}
	found, rest := h.members.split(origin)
	if found == nil {
		return Health{}, false
	}
	part, ok := found.health.member(rest)
	return h.withOthers(origin, part), ok
}

// withOthers combines the health of one of h's members with all else that the member depends on.
func (h Health) withOthers(origin string, part Health) Health {
	for _, other := range h.members.also {
		if same, ok := other.member(origin); ok {
			part = part.andStatus(same)
		} else if other.members == nil {
			part = part.andStatus(other)
		}
	}
	return part.worsen(h.added())
}

// Members yields the origin and the health of each member of a merge, ordered by name. A member that
// is itself a merge is replaced by its own members. If it is a [MergeEach], its own name stands for its member list.
func (h Health) Members() iter.Seq2[string, Health] {
	return func(yield func(string, Health) bool) {
		if h.members == nil {
			return
		}
		h.members.byName.Ascend(func(m *memberHealth) bool {
			inner := m.health.members
			if inner == nil {
				return yield(m.name, h.withOthers(m.name, m.health))
			}
			if inner.hasMemberList && !yield(m.name, h.withOthers(m.name, inner.memberList.worsen(m.health.added()))) {
				return false
			}
			for name, part := range m.health.Members() {
				origin := scope.JoinOrigins(m.name, name)
				if !yield(origin, h.withOthers(origin, part)) {
					return false
				}
			}
			return true
		})
	}
}

// Locate finds the origin of an object, for a key whose origin is missing or comes from another stream.
// It calls exists once for each member that could hold the object, and returns the key for which exists is true.
// If there is none, it returns key itself. If there are several, the error wraps [ErrAmbiguous].
func (h Health) Locate(key Key, exists func(Key) bool) (Key, error) {
	var found []string
	h.eachHolder("", key, func(origin string) bool {
		if !slices.Contains(found, origin) && exists(Key{origin, key.Namespace, key.Name}) {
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

// eachHolder calls visit with each origin that could hold key, joined to prefix. It stops, and returns false, once visit does.
func (h Health) eachHolder(prefix string, key Key, visit func(origin string) bool) bool {
	m := h.members
	if m == nil {
		return visit(prefix)
	}
	// An object that is computed from several members or streams may have the origin of none.
	if (m.pooled != nil || len(m.also) > 0) && !visit(prefix) {
		return false
	}
	if !m.anyCouldHold(key) {
		found, inner := m.holder(key)
		return found == nil || found.health.eachHolder(scope.JoinOrigins(prefix, found.name), inner, visit)
	}
	more := true
	m.byName.Ascend(func(each *memberHealth) bool {
		more = each.health.eachHolder(scope.JoinOrigins(prefix, each.name), key, visit)
		return more
	})
	return more
}

// And combines two healths, for a stage that computes its view from two streams. The result is OK only
// if both are. If both have members, each member is combined with the other's member of the same name.
func (h Health) And(other Health) Health {
	both := h.andStatus(other)
	if h.members == nil {
		h, other = other, h
	}
	if h.members == nil {
		return both
	}
	members := *h.members
	members.also = append(slices.Clip(members.also), h.added(), other)
	return both.withMembers(members, summary{
		answered: h.answered() && other.answered(),
		usable:   h.Usable() && other.Usable(),
		anyOK:    h.anyOK() && other.anyOK(),
	})
}

// andStatus returns h with the Synced and the Err of h and other together.
func (h Health) andStatus(other Health) Health {
	h.Synced, h.Err = h.Synced && other.Synced, cmp.Or(h.Err, other.Err)
	return h
}

// Pooled is for a stage that computes each object from all the members of a merge, such as a sum over
// clusters. In the result, [Health.For] gives the health of the whole for every key.
func (h Health) Pooled() Health {
	if h.members == nil {
		return h
	}
	members := *h.members
	members.pooled = &h
	members.also = append(slices.Clip(members.also), h.added())
	return h.withMembers(members, summary{answered: h.answered(), usable: h.Usable(), anyOK: h.anyOK()})
}

func (h Health) withMembers(members memberMap, all summary) Health {
	members.made, members.summary = Health{Synced: h.Synced, Err: h.Err}, all
	h.members = &members
	return h
}

// added returns what later stages have made worse in a health that has members. It is OK if they have done nothing.
func (h Health) added() Health {
	made := h.members.made
	added := Health{Synced: h.Synced || !made.Synced}
	if !errors.Is(h.Err, made.Err) {
		added.Err = h.Err
	}
	return added
}

// worsen applies the result of added to the health of one member.
func (h Health) worsen(added Health) Health {
	h.Synced, h.Err = h.Synced && added.Synced, cmp.Or(added.Err, h.Err)
	return h
}

// answered reports whether nothing is still waiting for its first answer.
func (h Health) answered() bool {
	if h.members == nil {
		return h.Synced || h.Err != nil
	}
	return h.Synced || h.members.answered || h.added().Err != nil
}

// anyOK reports whether some part of the view is following its server.
func (h Health) anyOK() bool {
	return h.OK() || h.members != nil && h.members.anyOK && h.Usable() && h.added().Err == nil
}

// ended returns the health of a pipeline that has ended, so that the reason holds for every member.
func (h Health) ended(reason error) Health {
	h.Err = reason
	if h.members != nil {
		members := *h.members
		members.made.Err = nil // even if one member had this very reason before
		h.members = &members
	}
	return h
}

type healthJSON struct {
	Synced bool
	Err    *string
}

// MarshalJSON writes Err as its text, or as null.
func (h Health) MarshalJSON() ([]byte, error) {
	data := healthJSON{Synced: h.Synced}
	if h.Err != nil {
		data.Err = new(h.Err.Error())
	}
	return json.Marshal(data)
}

// UnmarshalJSON reads what MarshalJSON writes. Of the error, only the text comes back.
func (h *Health) UnmarshalJSON(text []byte) error {
	var data healthJSON
	if err := json.Unmarshal(text, &data); err != nil {
		return err
	}
	*h = Health{Synced: data.Synced}
	if data.Err != nil {
		h.Err = errors.New(*data.Err)
	}
	return nil
}
