package diff

import (
	"strconv"
	"strings"
	"unicode"
)

// A field is a place in an object: a member of its parent, or an element if the parent is a list.
// Its path and its claims are worked out only when a change needs them, since most fields are unchanged.
type field struct {
	parent *field
	filter Filter

	name string // of a member

	inList   bool
	index    int
	value    any
	mergeKey []string // the members that identify the element, if the list has such

	path        string
	claims      []claim
	claimsKnown bool
}

func (f *field) member(name string) *field {
	return &field{parent: f, name: name, filter: f.filter.inMember(name)}
}

func (f *field) element(index int, value any, mergeKey []string) *field {
	return &field{parent: f, inList: true, index: index, value: value, mergeKey: mergeKey, filter: f.filter.inElement(index, value)}
}

func (f *field) isRoot() bool { return f.parent == nil }

// isTop reports whether f is the object's own member of this name.
func (f *field) isTop(name string) bool { return !f.isRoot() && f.parent.isRoot() && f.name == name }

// isPublic reports whether this field of a Secret may be shown. Annotations may not, since tools copy the data there.
func (f *field) isPublic() bool {
	return f.isTop("type") || f.parent.name == "labels" && f.parent.parent.isTop("metadata")
}

// spell shortens each path as it goes. Whole paths would cost the square of the object's depth.
func (f *field) spell() string {
	if f.path != "" || f.isRoot() {
		return f.path
	}
	const endWidth = 200
	f.path = strings.TrimPrefix(f.parent.spell()+f.step(), ".")
	if text := []rune(f.path); len(text) > 2*endWidth {
		f.path = string(text[:endWidth]) + "…" + string(text[len(text)-endWidth:])
	}
	return f.path
}

func (f *field) step() string {
	switch {
	case f.mergeKey != nil:
		return "[" + labelOf(f.value, f.mergeKey) + "]"
	case f.inList:
		return "[" + strconv.Itoa(f.index) + "]"
	case f.name == "" || strings.ContainsFunc(f.name, needsQuotes):
		return "['" + f.name + "']"
	default:
		return "." + f.name
	}
}

func needsQuotes(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_/:", r)
}
