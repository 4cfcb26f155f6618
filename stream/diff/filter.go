package diff

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kubestream/kubestream/internal/fieldpath"
)

// A Filter chooses changes by their paths. The zero Filter passes all of them.
type Filter struct {
	// During a walk, these are the steps that are left inside the present field.
	only, ignore []fieldpath.Steps
	limited      bool // only applies, even if it is empty
}

// NewFilter returns a filter that passes the changes under the paths of only, or all changes if
// there is no such path, apart from those under the paths of ignore.
//
//	status.phase                            a field, and everything in it
//	spec.containers.image                   a field of each element of a list
//	spec.containers[0].image                a field of the element at one position
//	spec.containers[name=app].image         a field of the elements whose member has this value
//	metadata.labels.app.kubernetes.io/name  one key of a map, whose dots need no escape
//	data['odd, key']                        a key with any characters
//
// To see changes of metadata.generation, metadata.resourceVersion or metadata.managedFields, name the field in only.
func NewFilter(only, ignore []string) (Filter, error) {
	f := Filter{limited: len(only) > 0}
	var err error
	f.only, err = parsePaths(only)
	if err != nil {
		return Filter{}, err
	}
	f.ignore, err = parsePaths(ignore)
	if err != nil {
		return Filter{}, err
	}
	return f, nil
}

// brackets matches a quoted key, or else a choice of elements such as [name=app].
var brackets = regexp.MustCompile(`\['.*?'\]|\[".*?"\]|\[\w+=[^\]]*\]`)

// choiceMark starts the key of a step that stands for a choice of elements. No real key starts so.
const choiceMark = "\x00"

func parsePaths(texts []string) (all []fieldpath.Steps, err error) {
	for _, text := range texts {
		if text == "" {
			return nil, errors.New("the field path is empty")
		}
		// The parser knows no choices, so each is handed to it as a quoted key.
		paths, err := fieldpath.Parse(brackets.ReplaceAllStringFunc(text, func(part string) string {
			if part[1] == '\'' || part[1] == '"' {
				return part
			}
			return "['" + choiceMark + part[1:len(part)-1] + "']"
		}))
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			all = append(all, path.Steps)
		}
	}
	return all, nil
}

// withoutBookkeeping also ignores the fields that change along with any other, unless f asks for them.
func (f Filter) withoutBookkeeping() Filter {
	f.ignore = slices.Clip(f.ignore)
	for _, name := range []string{"resourceVersion", "generation", "managedFields"} {
		path := fieldpath.Steps{{Key: "metadata"}, {Key: name}}
		if !slices.ContainsFunc(f.only, func(s fieldpath.Steps) bool { return len(s) >= 2 && slices.Equal(s[:2], path) }) {
			f.ignore = append(f.ignore, path)
		}
	}
	return f
}

func isEnd(s fieldpath.Steps) bool { return len(s) == 0 }

func (f Filter) passesNone() bool {
	return f.limited && len(f.only) == 0 || slices.ContainsFunc(f.ignore, isEnd)
}

// passesWhole reports whether a change of the present field itself passes.
func (f Filter) passesWhole() bool { return !f.limited && !f.passesNone() }

// asksForPositions reports whether the present list must be compared by position, as for containers[0].
func (f Filter) asksForPositions() bool {
	return slices.ContainsFunc(f.only, func(s fieldpath.Steps) bool { return s[0].Key == "" && s[0].Index >= 0 })
}

func (f Filter) inMember(name string) Filter {
	return f.descend(func(s fieldpath.Steps) (fieldpath.Steps, bool) {
		for key, rest := range s.Keys() {
			if key == name {
				return rest, true
			}
		}
		return nil, false
	})
}

func (f Filter) inElement(index int, element any) Filter {
	return f.descend(func(s fieldpath.Steps) (fieldpath.Steps, bool) {
		switch choice, chooses := strings.CutPrefix(s[0].Key, choiceMark); {
		case chooses:
			return s[1:], isChosen(element, choice)
		case s[0].Key == "":
			return s[1:], s[0].Index < 0 || s[0].Index == index
		default:
			return s, true
		}
	})
}

func isChosen(element any, choice string) bool {
	for part := range strings.SplitSeq(choice, ",") {
		name, wanted, _ := strings.Cut(part, "=")
		if value := scalarIn(element, name); value == nil || fmt.Sprint(value) != wanted {
			return false
		}
	}
	return true
}

// descend returns the filter one step further in. It must not be called on a filter that passes nothing.
func (f Filter) descend(step func(fieldpath.Steps) (rest fieldpath.Steps, leadsThere bool)) Filter {
	follow := func(paths []fieldpath.Steps) (inside []fieldpath.Steps) {
		for _, path := range paths {
			if rest, ok := step(path); ok {
				inside = append(inside, rest)
			}
		}
		return inside
	}
	inner := Filter{only: follow(f.only), ignore: follow(f.ignore), limited: f.limited}
	if slices.ContainsFunc(inner.only, isEnd) {
		inner.only, inner.limited = nil, false
	}
	return inner
}
