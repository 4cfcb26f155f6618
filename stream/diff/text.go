package diff

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// String returns the change on one line, with whole values, as in "spec.replicas: 3 → 5".
func (c Change) String() string {
	return c.describe(func(old, now string) (string, string) { return old, now })
}

// String sums the changes up on one line. It shows the first six, and shortens long values.
func (changes Changes) String() string {
	const mostChanges = 6
	var parts []string
	for _, c := range changes[:min(len(changes), mostChanges)] {
		parts = append(parts, c.describe(contrast))
	}
	if len(changes) > mostChanges {
		parts = append(parts, fmt.Sprintf("and %d more", len(changes)-mostChanges))
	}
	return strings.Join(parts, ", ")
}

func (c Change) describe(fit func(old, now string) (string, string)) string {
	path := printable(c.Path)
	if c.Hidden {
		return path + " (hidden)"
	}
	if c.Reordered {
		path += " (order)"
	}
	old, now := fit(formatValue(c.Old), formatValue(c.New))
	return path + ": " + old + " → " + now
}

// formatValue leaves out the quotes of a string where that is not confusing.
func formatValue(value json.RawMessage) string {
	var text string
	switch {
	case value == nil:
		return "<none>"
	case json.Unmarshal(value, &text) != nil:
		return printable(string(value))
	case text == "" || strings.ContainsAny(text, ` ,"`):
		return strconv.Quote(text)
	default:
		return printable(text)
	}
}

// printable quotes text that could break a line or act on a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// contrast shortens two values so that their first difference stays in sight, as with the tag of a long image.
func contrast(old, now string) (string, string) {
	const width, context = 60, 20
	before, after := []rune(old), []rune(now)
	same := 0
	for same < min(len(before), len(after)) && before[same] == after[same] {
		same++
	}
	cutStart := same > context && max(len(before), len(after)) > width
	shorten := func(text []rune) string {
		if cutStart {
			text = append([]rune("…"), text[same-context:]...)
		}
		if len(text) > width {
			return string(text[:width-1]) + "…"
		}
		return string(text)
	}
	return shorten(before), shorten(after)
}
