package kube

import (
	"cmp"
	"fmt"
	"strings"
)

// CompareCursors orders two resource versions of one resource, as cmp.Compare does.
// It returns an error unless both are positive decimal numbers, of any length.
func CompareCursors(a, b string) (int, error) {
	for _, version := range [...]string{a, b} {
		if version == "" || version[0] == '0' || strings.ContainsFunc(version, func(r rune) bool { return r < '0' || r > '9' }) {
			return 0, fmt.Errorf("the resource version %.40q is not a positive decimal number", version)
		}
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)), nil
}

// older reports whether the version a is known to be before b.
func older(a, b string) bool {
	order, err := CompareCursors(a, b)
	return err == nil && order < 0
}

// ordered reports whether a version can be compared with others.
func ordered(version string) bool {
	_, err := CompareCursors(version, version)
	return err == nil
}
