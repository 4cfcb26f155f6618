// Package fieldpath parses paths such as spec.containers[0].image, and says which
// parts of an object a list of them selects.
package fieldpath

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on input, far above what a program needs.
const (
	longestList = 64 << 10
	mostSteps   = 100
)

// A Path names a field of an object, or the same field in each element of a list.
type Path struct {
	Text  string // as it was written
	Steps Steps
}

// Steps are a path, or what is left of one inside some field.
type Steps []Step

// A Step is a key or, if Key is empty, an index.
type Step struct {
	Key   string
	Index int
}

const everyIndex = -1

// Parse reads paths that are separated by commas. The empty list has none.
//
// A path is keys joined by dots, each perhaps followed by [0], [*] or ['any key']. A backslash
// puts the next character into the key, and a leading dot is allowed, as in kubectl.
func Parse(list string) ([]Path, error) {
	if len(list) > longestList {
		return nil, fmt.Errorf("the field paths are longer than the limit of %d KiB", longestList>>10)
	}
	var paths []Path
	for more := list != ""; more; {
		list = strings.TrimLeftFunc(list, unicode.IsSpace)
		steps, rest, err := parsePath(list)
		if err != nil {
			text, _, _ := strings.Cut(list, ",")
			return nil, fmt.Errorf("the field path %.200q is malformed: %w; write it as in status.phase or spec.containers[0].image", text, err)
		}
		paths = append(paths, Path{list[:len(list)-len(rest)], steps})
		list, more = strings.CutPrefix(strings.TrimSpace(rest), ",")
	}
	return paths, nil
}

func parsePath(text string) (steps Steps, rest string, err error) {
	step, rest, err := parseKey(strings.TrimPrefix(text, "."))
	for err == nil {
		steps = append(steps, step)
		switch {
		case len(steps) > mostSteps:
			err = fmt.Errorf("it has more than the limit of %d steps", mostSteps)
		case atEnd(rest):
			return steps, rest, nil
		case rest[0] == '[':
			step, rest, err = parseBracket(rest[1:])
		case rest[0] == '.':
			step, rest, err = parseKey(rest[1:])
		default:
			err = errors.New("a dot must follow ]")
		}
	}
	return nil, "", err
}

func atEnd(rest string) bool {
	rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
	return rest == "" || rest[0] == ','
}

func parseKey(text string) (step Step, rest string, err error) {
	var key strings.Builder
	for !atEnd(text) && text[0] != '.' && text[0] != '[' {
		escaped := text[0] == '\\' && len(text) > 1
		if escaped {
			text = text[1:]
		}
		r, size := utf8.DecodeRuneInString(text)
		if !escaped && !isKeyRune(r) {
			return step, "", fmt.Errorf("%q cannot be in the name of a field", r)
		}
		key.WriteString(text[:size])
		text = text[size:]
	}
	if key.Len() == 0 {
		err = errors.New("the name of a field is missing")
	}
	return Step{Key: key.String()}, text, err
}

func isKeyRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_/:", r)
}

func parseBracket(text string) (step Step, rest string, err error) {
	if strings.HasPrefix(text, "'") || strings.HasPrefix(text, `"`) {
		key, rest, closed := strings.Cut(text[1:], text[:1]+"]")
		if !closed || key == "" {
			return step, "", errors.New("a quoted key is empty or not closed")
		}
		return Step{Key: key}, rest, nil
	}
	inside, rest, closed := strings.Cut(text, "]")
	index, err := strconv.ParseUint(inside, 10, 31)
	switch {
	case !closed:
		return step, "", errors.New("[ is not closed")
	case inside == "*":
		return Step{Index: everyIndex}, rest, nil
	case err != nil:
		return step, "", errors.New("[] must hold a number, * or a quoted key")
	}
	return Step{Index: int(index)}, rest, nil
}

// Keys yields each key that the steps can start with, shortest first, and the steps after it.
// Several steps can spell one key, so the dots of app.kubernetes.io/name need no escape.
func (s Steps) Keys() iter.Seq2[string, Steps] {
	return func(yield func(string, Steps) bool) {
		prefix := ""
		for i, step := range s {
			if step.Key == "" || !yield(prefix+step.Key, s[i+1:]) {
				return
			}
			prefix += step.Key + "."
		}
	}
}

// Cover reports whether the steps select all of the field that the keys lead to, and whether
// they select any of it. The keys pass through lists, and so stand for every element.
func (s Steps) Cover(keys []string) (all, some bool) {
	switch {
	case len(s) == 0:
		return true, true
	case s[0].Key == "":
		all, some = s[1:].Cover(keys)
		return all && s[0].Index == everyIndex, some
	case len(keys) == 0:
		return false, true
	}
	for key, rest := range s.Keys() {
		if key == keys[0] {
			return rest.Cover(keys[1:])
		}
	}
	return false, false
}

// inElement returns the steps that are left inside element i of a list, if they lead there.
func (s Steps) inElement(i int) (rest Steps, ok bool) {
	if s[0].Key != "" {
		return s, true
	}
	return s[1:], s[0].Index == i || s[0].Index == everyIndex
}
