package main

import (
	"strconv"
	"strings"
	"unicode"
)

// A fieldPath says where in an object a change is.
type fieldPath []pathStep

// A pathStep is an index into a list, or a key of a map if index is negative.
type pathStep struct {
	key   string
	index int
}

// String spells the path as --on takes it. Of a very long path, it keeps both ends.
func (p fieldPath) String() string {
	var text []rune
	for i, step := range p {
		switch {
		case step.index >= 0:
			text = append(text, []rune("["+strconv.Itoa(step.index)+"]")...)
		case !isPlainKey(step.key):
			text = append(text, []rune("['"+step.key+"']")...)
		case i > 0:
			text = append(text, []rune("."+step.key)...)
		default:
			text = []rune(step.key)
		}
	}
	const endWidth = 200
	if len(text) > 2*endWidth {
		return string(text[:endWidth]) + "…" + string(text[len(text)-endWidth:])
	}
	return string(text)
}

// isPlainKey reports whether a key can stand in a path without quotes.
func isPlainKey(key string) bool {
	return key != "" && !strings.ContainsFunc(key, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_/:", r)
	})
}

func (p fieldPath) inMetadata(field string) bool {
	return len(p) >= 2 && p[0].key == "metadata" && p[1].key == field
}

// isBookkeeping reports whether a field changes along with any other.
func (p fieldPath) isBookkeeping() bool {
	return p.inMetadata("resourceVersion") || p.inMetadata("generation") || p.inMetadata("managedFields")
}

// isPublic reports whether a field of a Secret may be shown. Annotations may not, since tools copy the data there.
func (p fieldPath) isPublic() bool {
	return len(p) == 1 && p[0].key == "type" || len(p) > 2 && p.inMetadata("labels")
}

// isLastApplied is true of the annotation in which kubectl apply keeps a copy of the whole object.
func isLastApplied(step pathStep) bool {
	return step.key == "kubectl.kubernetes.io/last-applied-configuration"
}
