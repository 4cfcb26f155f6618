package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A fieldPath names a field of an object, or the same field in each element of a list.
type fieldPath []pathStep

// A pathStep is a key, or else an index.
type pathStep struct {
	key   string
	index int
}

const everyIndex = -1

// parsePath reads keys joined by dots, each perhaps followed by [0], [*] or ['any key'].
// A backslash puts the next character into the key, and a leading dot is allowed, as in kubectl.
func parsePath(text string) (fieldPath, error) {
	var path fieldPath
	rest := strings.TrimPrefix(text, ".")
	for keyDue := true; keyDue || rest != ""; {
		var (
			step pathStep
			err  error
		)
		switch {
		case keyDue:
			step, rest, err = parseKey(rest)
			keyDue = false
		case rest[0] == '[':
			step, rest, err = parseBracket(rest[1:])
		case rest[0] == '.':
			rest, keyDue = rest[1:], true
			continue
		default:
			err = errors.New("a dot must follow ]")
		}
		if err != nil {
			return nil, usagef("--on %q is malformed: %w; write it as in status.phase or spec.containers[0].image", text, err)
		}
		path = append(path, step)
	}
	return path, nil
}

func parseKey(text string) (step pathStep, rest string, err error) {
	for text != "" && text[0] != '.' && text[0] != '[' {
		escaped := text[0] == '\\' && len(text) > 1
		if escaped {
			text = text[1:]
		}
		r, size := utf8.DecodeRuneInString(text)
		if !escaped && !isKeyRune(r) {
			return step, "", fmt.Errorf("%q cannot be in the name of a field", r)
		}
		step.key, text = step.key+text[:size], text[size:]
	}
	if step.key == "" {
		err = errors.New("the name of a field is missing")
	}
	return step, text, err
}

func isKeyRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_/:", r)
}

func parseBracket(text string) (step pathStep, rest string, err error) {
	if strings.HasPrefix(text, "'") || strings.HasPrefix(text, `"`) {
		key, rest, closed := strings.Cut(text[1:], text[:1]+"]")
		if !closed || key == "" {
			return step, "", errors.New("a quoted key is empty or not closed")
		}
		return pathStep{key: key}, rest, nil
	}
	inside, rest, closed := strings.Cut(text, "]")
	index, err := strconv.ParseUint(inside, 10, 31)
	switch {
	case !closed:
		return step, "", errors.New("[ is not closed")
	case inside == "*":
		return pathStep{index: everyIndex}, rest, nil
	case err != nil:
		return step, "", errors.New("[] must hold a number, * or a quoted key")
	}
	return pathStep{index: int(index)}, rest, nil
}

// member finds the key that p starts with. Failing that it joins steps, so that the
// dots of app.kubernetes.io/name need no escape.
func (p fieldPath) member(in map[string]any) (key string, rest fieldPath, ok bool) {
	for i := 0; i < len(p) && p[i].key != ""; i++ {
		if i > 0 {
			key += "."
		}
		key += p[i].key
		if value, ok := in[key]; ok {
			if _, text := value.(string); !text || i == len(p)-1 {
				return key, p[i+1:], true
			}
		}
	}
	return "", nil, false
}

// inElement returns what is left of p inside element i of a list, or nil if p passes it by.
func (p fieldPath) inElement(i int) fieldPath {
	switch {
	case p[0].key != "":
		return p
	case p[0].index == i || p[0].index == everyIndex:
		return p[1:]
	default:
		return nil
	}
}

// pick returns value with only what the paths name left in it.
func pick(value any, paths []fieldPath) any {
	for _, p := range paths {
		if len(p) == 0 {
			return value
		}
	}
	switch value := value.(type) {
	case map[string]any:
		inner := map[string][]fieldPath{}
		for _, p := range paths {
			if key, rest, ok := p.member(value); ok {
				inner[key] = append(inner[key], rest)
			}
		}
		picked := map[string]any{}
		for key, paths := range inner {
			picked[key] = pick(value[key], paths)
		}
		return picked
	case []any:
		picked := make([]any, len(value))
		for i, element := range value {
			var inner []fieldPath
			for _, p := range paths {
				if rest := p.inElement(i); rest != nil {
					inner = append(inner, rest)
				}
			}
			picked[i] = pick(element, inner)
		}
		return picked
	}
	return nil
}
