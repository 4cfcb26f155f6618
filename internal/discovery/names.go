package discovery

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kube"
)

// Split takes names apart at their commas, as in "deploy,rs".
func Split(names ...string) (parts []string, _ error) {
	if len(names) == 0 {
		return nil, fatal(errors.New(`no kind is named; "*" stands for every kind`))
	}
	for _, name := range names {
		for part := range strings.SplitSeq(name, ",") {
			part = strings.TrimSpace(part)
			if part == "" || strings.Contains(part, "/") {
				return nil, fatal(fmt.Errorf("%q is not the name of a kind: write it as in pods, deploy,rs or widgets.example.com", name))
			}
			parts = append(parts, part)
		}
	}
	return parts, nil
}

// A Match is what a name stands for.
type Match struct {
	Resources []kube.Resource

	// IsSet is true of a category and of "*", whose kinds can change.
	IsSet bool
}

// Resolve reads a name in kubectl's order: as a category, then as the full name of a resource or a kind,
// then as a short name. The error is an [*UnknownError] if the server has nothing of that name.
func (c *Catalog) Resolve(spelled string) (Match, error) {
	lower := strings.ToLower(spelled)
	name, qualifier, _ := strings.Cut(lower, ".")
	var set []metav1.APIResource
	switch {
	case name == "*":
		set = c.filter(qualifier, canWatch)
	case !c.isCoreName(lower):
		set = c.filter("", func(r metav1.APIResource) bool { return canWatch(r) && slices.Contains(r.Categories, lower) })
	}
	if len(set) > 0 {
		return Match{Resources: resourcesOf(set), IsSet: true}, nil
	}

	found := c.filter(qualifier, func(r metav1.APIResource) bool { return hasFullName(r, name) })
	if len(found) == 0 {
		found = c.filter(qualifier, func(r metav1.APIResource) bool { return slices.Contains(r.ShortNames, name) })
		if distinct := resourcesOf(found); len(distinct) > 1 {
			c.warn(fmt.Sprintf("the short name %q stands for %s, but could also match %s", spelled, distinct[0], distinct[1]))
		}
	}
	if len(found) == 0 {
		unknown := c.unknown(name, groupIn(qualifier))
		unknown.what = fmt.Sprintf("resource %q", spelled)
		return Match{}, unknown
	}
	resource, err := watchable(found[0])
	if err != nil {
		return Match{}, err
	}
	return Match{Resources: []kube.Resource{resource}}, nil
}

func hasFullName(r metav1.APIResource, name string) bool {
	return r.Name == name || r.SingularName == name || strings.EqualFold(r.Kind, name)
}

// isCoreName reports whether name is the full name of a core resource. No other group can take such a name.
func (c *Catalog) isCoreName(name string) bool {
	return slices.ContainsFunc(c.resources, func(r metav1.APIResource) bool { return r.Group == "" && hasFullName(r, strings.ToLower(name)) })
}

// filter returns the resources that keep accepts, and that fit what follows the first dot of a name.
// That qualifier is read as VERSION.GROUP, or else as GROUP. If no group has exactly that name, it may be the start of one.
func (c *Catalog) filter(qualifier string, keep func(metav1.APIResource) bool) (found []metav1.APIResource) {
	version, group, _ := strings.Cut(qualifier, ".")
	readings := []func(metav1.APIResource) bool{
		func(r metav1.APIResource) bool { return r.Version == version && r.Group == group },
		func(r metav1.APIResource) bool { return r.Group == qualifier || qualifier == "" },
		func(r metav1.APIResource) bool { return r.Version == version && strings.HasPrefix(r.Group, group) },
		func(r metav1.APIResource) bool { return strings.HasPrefix(r.Group, qualifier) },
	}
	for _, fits := range readings {
		for _, r := range c.resources {
			if fits(r) && keep(r) {
				found = append(found, r)
			}
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}

func resourcesOf(found []metav1.APIResource) []kube.Resource {
	resources := make([]kube.Resource, len(found))
	for i, r := range found {
		resources[i] = resourceOf(r)
	}
	return Distinct(resources)
}

// Distinct keeps the first of the resources that have the same objects.
func Distinct(resources []kube.Resource) (distinct []kube.Resource) {
	seen := map[string]bool{}
	for _, r := range resources {
		if id := identity(r); !seen[id] {
			seen[id] = true
			distinct = append(distinct, r)
		}
	}
	return distinct
}

// identity is the same for all versions of a kind, and for both groups that serve Events.
// Aggregated discovery does not tell which groups share their objects, and Kubernetes has no other such pair.
func identity(r kube.Resource) string {
	if r.Group == "events.k8s.io" {
		r.Group = ""
	}
	return r.String()
}
