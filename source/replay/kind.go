package replay

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrSeveralKinds ends a stream whose recording has several kinds of object, when none of them was
// chosen with [Options.Kind]. In one stream, a Service would take the key of its Deployment.
var ErrSeveralKinds = errors.New("there are several kinds of object")

// A kind is a Kind and its API group. The group is "core" for v1, and empty if it is not known.
type kind struct{ name, group string }

func (h *header) kind() kind {
	if h.APIVersion == "" {
		return kind{name: h.Kind}
	}
	group, _, grouped := strings.Cut(h.APIVersion, "/")
	if !grouped {
		group = "core"
	}
	return kind{h.Kind, group}
}

// itemKind returns the kind of the items of a list such as PodList. It has no name for a plain List.
func (h *header) itemKind() kind {
	name, isList := strings.CutSuffix(h.Kind, "List")
	if !isList || name == "" {
		return kind{}
	}
	return kind{name, h.kind().group}
}

// parseKind reads a kind as [Options.Kind] takes it.
func parseKind(text string) kind {
	name, group, _ := strings.Cut(text, ".")
	return kind{name, strings.ToLower(group)}
}

// kindOfType returns the kind of a built-in API type, and the zero kind for any other type.
func kindOfType[T any]() kind {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	folder, builtIn := strings.CutPrefix(t.PkgPath(), "k8s.io/api/")
	if !builtIn || !reflect.PointerTo(t).Implements(reflect.TypeFor[runtime.Object]()) {
		return kind{}
	}
	return kind{t.Name(), path.Dir(folder)}
}

// covers reports whether other is of the kind k, whose name may be a plural and whose group may be cut short.
func (k kind) covers(other kind) bool {
	if !strings.EqualFold(k.name, other.name) {
		if plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: other.name}); !strings.EqualFold(k.name, plural.Resource) {
			return false
		}
	}
	// The kinds of the group "extensions" have moved to other groups, and old charts mix both spellings.
	anyGroup := func(group string) bool { return group == "" || group == "extensions" }
	return anyGroup(k.group) || anyGroup(other.group) || strings.HasPrefix(other.group+".", k.group+".")
}

// A chooser picks the objects of one kind, and remembers what else the recording has.
type chooser struct {
	wanted kind // without a name, any one kind will do
	taken  kind // of the objects so far
	found  bool // there has been an object or a list that can be of the wanted kind
	others map[kind]bool

	// These kinds have been in a plain List together with the wanted one, as with kubectl get all.
	companions map[kind]bool
}

// accepts reports whether something of the kind k is played. If k has no name, it is.
func (c *chooser) accepts(k kind) (bool, error) {
	switch {
	case k.name == "":
	case c.wanted.name != "" && !c.wanted.covers(k):
		c.others[k] = true
		return false, nil
	case c.taken.name != "" && !c.taken.covers(k):
		return false, severalKinds(map[kind]bool{c.taken: true, k: true})
	case c.taken.group == "" || c.taken.group == "extensions":
		c.taken = k
	}
	c.found = true
	return true, nil
}

// checkOneAmong refuses a List of several kinds as a whole, if none is wanted, so that the error can name them all.
func (c *chooser) checkOneAmong(kinds map[kind]bool) error {
	delete(kinds, kind{})
	first := ""
	for k := range kinds {
		first = cmp.Or(first, k.name)
		if c.wanted.name == "" && k.name != "" && k.name != first {
			return severalKinds(kinds)
		}
	}
	return nil
}

func severalKinds(kinds map[kind]bool) error {
	return fmt.Errorf("%w, among them %s; choose one", ErrSeveralKinds, spellKinds(kinds))
}

// coversWanted reports whether a plain List with items of these kinds is a list of the wanted kind too.
func (c *chooser) coversWanted(kinds map[kind]bool, hasWanted bool) bool {
	if hasWanted {
		maps.Copy(c.companions, kinds)
		return true
	}
	for k := range kinds {
		if c.companions[k] {
			return true
		}
	}
	return false
}

// missing returns an error if the recording so far has other kinds, and not the wanted one.
func (c *chooser) missing() error {
	if c.found || len(c.others) == 0 {
		return nil
	}
	return fmt.Errorf("there is no object of the kind %.80q, only %s", strings.TrimSuffix(c.wanted.name+"."+c.wanted.group, "."), spellKinds(c.others))
}

// spellKinds lists kinds as [Options.Kind] takes them. A group is shown where the name alone would not do.
func spellKinds(kinds map[kind]bool) string {
	const mostKinds = 50
	uses := map[string]int{}
	for k := range kinds {
		uses[k.name]++
	}
	var names []string
	for k := range kinds {
		if k.group != "" && (k.group != "core" || uses[k.name] > 1) {
			k.name += "." + k.group
		}
		names = append(names, fmt.Sprintf("%.100q", k.name))
	}
	slices.Sort(names)
	if len(names) > mostKinds {
		names = append(names[:mostKinds], fmt.Sprintf("and %d more", len(names)-mostKinds))
	}
	return strings.Join(names, ", ")
}
