package discovery

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// ErrUnknown is in every [UnknownError].
var ErrUnknown = errors.New("the server has no such kind")

// An UnknownError says that the server does not have a kind, and how likely it is to get it.
type UnknownError struct {
	// Installable is set if the name has a group that a CRD or an aggregated API can add.
	Installable bool

	// Similar is a kind that the server has, and whose name differs by one slip of the keyboard.
	Similar string

	what   string
	broken []string
}

func (e *UnknownError) Unwrap() error { return ErrUnknown }

func (e *UnknownError) Error() string {
	text := "the server has no " + e.what
	if len(e.broken) > 0 {
		text += " (" + strings.Join(e.broken, ", ") + " did not answer)"
	}
	if e.Similar != "" {
		return text + ", but it has " + e.Similar
	}
	return text + "; 'kubectl api-resources' lists those that it has"
}

// CanBeInstalled reports whether a group can come and go. The group of a custom resource must have a dot.
func CanBeInstalled(group string) bool { return strings.Contains(group, ".") }

var leadingVersion = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`)

// groupIn returns the group in what follows the first dot of a name.
func groupIn(qualifier string) string { return leadingVersion.ReplaceAllString(qualifier, "") }

// unknown takes the name in lower case. The group is empty if it is not known.
func (c *Catalog) unknown(name, group string) *UnknownError {
	e := &UnknownError{Installable: CanBeInstalled(group)}
	for version := range c.broken {
		e.broken = append(e.broken, version.String())
	}
	slices.Sort(e.broken)
	for _, r := range c.resources {
		names := append([]string{r.Name, strings.ToLower(r.Kind)}, r.ShortNames...)
		slipInName := (group == "" || group == r.Group) && slices.ContainsFunc(names, func(other string) bool { return isSlip(name, other) })
		if slipInName || slices.Contains(names, name) && isSlipInGroup(group, r.Group) {
			e.Similar = resourceOf(r).String()
			break
		}
	}
	return e
}

func isSlipInGroup(a, b string) bool {
	return slices.EqualFunc(strings.Split(a, "."), strings.Split(b, "."), func(a, b string) bool { return a == b || isSlip(a, b) }) && a != b
}

// isSlip reports whether two words differ by one letter that is added, replaced or swapped with the next.
// Short words and digits do not count, since "ecs" and "eks", or "ServiceV1" and "ServiceV2", differ on purpose.
func isSlip(a, b string) bool {
	const shortest = 5
	if a == b || max(len(a), len(b)) < shortest {
		return false
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return (swapped || len(a) <= 1 && len(b) <= 1) && !strings.ContainsAny(a+b, "0123456789")
}
