package fieldpath

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
)

// A Set says which parts of a value are selected. The nil Set selects all of it.
// A Set never changes, and may lead back to itself.
type Set struct {
	members map[string]*Set // of an object
	open    bool            // the members that are not named are selected too
	indexed map[int]*Set    // the elements of a list that have paths of their own
	each    *Set            // all other elements
}

// excluded stands for a member that an open Set leaves out.
var excluded = new(Set)

// mostWork bounds the building of a Set, which grows exponentially if many paths mix [*] and indexes.
const mostWork = 1 << 18

// NewSet returns the Set that selects what any of the paths names. With no paths it selects all.
func NewSet(paths []Path) (*Set, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	var all []Steps
	for _, path := range paths {
		all = append(all, path.Steps)
	}
	b := builder{built: map[string]*Set{}}
	set := b.build(all)
	if b.work > mostWork {
		return nil, errors.New("the field paths are too many or too complex; use fewer paths, or fewer indexes")
	}
	return set, nil
}

type builder struct {
	built map[string]*Set // by the steps that are left
	work  int
}

func (b *builder) build(paths []Steps) *Set {
	b.work += len(paths)
	if b.work > mostWork || slices.ContainsFunc(paths, func(s Steps) bool { return len(s) == 0 }) {
		return nil
	}
	var id []byte
	for _, steps := range paths {
		id = fmt.Appendf(id, "%p", steps)
	}
	if s, ok := b.built[string(id)]; ok {
		return s
	}
	s := &Set{members: map[string]*Set{}, indexed: map[int]*Set{}}
	b.built[string(id)] = s

	inMember := map[string][]Steps{}
	for _, steps := range paths {
		for key, rest := range steps.Keys() {
			inMember[key] = append(inMember[key], rest)
		}
		if first := steps[0]; first.Key == "" && first.Index != everyIndex {
			s.indexed[first.Index] = nil
		}
	}
	for key, rest := range inMember {
		s.members[key] = b.build(rest)
	}
	for i := range s.indexed {
		s.indexed[i] = b.element(paths, i)
	}
	s.each = b.element(paths, everyIndex)
	return s
}

func (b *builder) element(paths []Steps, i int) *Set {
	b.work += len(paths)
	var inside []Steps
	for _, steps := range paths {
		if rest, ok := steps.inElement(i); ok {
			inside = append(inside, rest)
		}
	}
	return b.build(inside)
}

// Without returns s without the member that the keys lead to.
func (s *Set) Without(keys ...string) *Set {
	inner, selected := s.Member(keys[0])
	if !selected {
		return s
	}
	less := Set{open: true, members: map[string]*Set{}}
	if s != nil {
		less = *s
		less.members = maps.Clone(s.members)
	}
	less.members[keys[0]] = excluded
	if len(keys) > 1 {
		less.members[keys[0]] = inner.Without(keys[1:]...)
	}
	return &less
}

// Member returns what is selected in one member of an object, and whether anything is.
func (s *Set) Member(key string) (inner *Set, selected bool) {
	if s == nil {
		return nil, true
	}
	inner, named := s.members[key]
	return inner, named && inner != excluded || !named && s.open
}

// Keys yields the members that s names. Member treats all others alike.
func (s *Set) Keys() iter.Seq[string] { return maps.Keys(s.members) }

// Element returns what is selected in element i of a list. Every element keeps its place, even if it is left empty.
func (s *Set) Element(i int) *Set {
	if s == nil {
		return nil
	}
	if inner, ok := s.indexed[i]; ok {
		return inner
	}
	return s.each
}

// Indexes yields the elements that s names. Element treats all others, such as -1, alike.
func (s *Set) Indexes() iter.Seq[int] { return maps.Keys(s.indexed) }

// SelectsLeaf reports whether s selects a value that has no parts, such as a string.
// It does not if its paths lead further.
func (s *Set) SelectsLeaf() bool { return s == nil || s.open }

// Pick returns the selected parts of a value that was decoded from JSON, and whether there are any.
// The result shares those parts with value.
func (s *Set) Pick(value any) (picked any, ok bool) {
	if s == nil {
		return value, true
	}
	switch value := value.(type) {
	case map[string]any:
		object := map[string]any{}
		for key, member := range value {
			if inner, selected := s.Member(key); selected {
				if member, ok := inner.Pick(member); ok {
					object[key] = member
				}
			}
		}
		return object, true
	case []any:
		list := make([]any, len(value))
		for i, element := range value {
			list[i], _ = s.Element(i).Pick(element)
		}
		return list, true
	}
	if s.SelectsLeaf() {
		return value, true
	}
	return nil, false
}
