package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

var (
	errNoResource  = errors.New("the server has no resource")
	errUnwatchable = errors.New("the server cannot watch")
)

// A catalog is one reading of a server's discovery documents. It answers the REST
// mapper from memory, with the groups in the server's order of priority.
type catalog struct {
	discovery.DiscoveryInterface
	groups []*metav1.APIGroup
	lists  []*metav1.APIResourceList
	broken map[schema.GroupVersion]error
}

func readCatalog(client discovery.DiscoveryInterface) (*catalog, error) {
	groups, lists, err := discovery.ServerGroupsAndResources(client)
	broken, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, err
	}
	// client-go returns the lists in random order, but the order decides between equal short names.
	priority := map[string]int{}
	for _, group := range groups {
		for _, version := range group.Versions {
			priority[version.GroupVersion] = len(priority)
		}
	}
	slices.SortFunc(lists, func(a, b *metav1.APIResourceList) int { return priority[a.GroupVersion] - priority[b.GroupVersion] })
	return &catalog{client, groups, lists, broken}, nil
}

func (c *catalog) ServerGroupsAndResources() ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	return c.groups, c.lists, nil
}

// A match is the resource that a name stands for.
type match struct {
	metav1.APIResource
	warning string // set if the name could also stand for another resource
}

// lookUp resolves a name as kubectl does. If strict is set, it fails when a group has a
// fault that may pass soon, since that group could be the one that the name belongs to.
func lookUp(client discovery.DiscoveryInterface, spelled string, strict bool) (match, error) {
	core, err := client.ServerResourcesForGroupVersion("v1")
	if err != nil {
		return match{}, err
	}
	// The full name of a core resource always wins, so the other groups need not be read.
	for _, r := range core.APIResources {
		if spelled == r.Name || spelled == r.SingularName {
			return watchable(match{APIResource: r}, schema.GroupVersion{Version: "v1"})
		}
	}
	c, err := readCatalog(client)
	if err != nil {
		return match{}, err
	}
	for _, err := range c.broken {
		if strict && isBrief(err) && !isBrokenAPI(err) {
			return match{}, err
		}
	}
	return c.find(spelled)
}

func (c *catalog) find(spelled string) (found match, _ error) {
	groups, err := restmapper.GetAPIGroupResources(c)
	if err != nil {
		return found, err
	}
	mapper := restmapper.NewShortcutExpander(restmapper.NewDiscoveryRESTMapper(groups), c, func(warning string) { found.warning = warning })

	// The second spelling accepts what kubectl refuses but is still clear, such as Deploy and pods.v1.
	for _, name := range []string{spelled, strings.TrimSuffix(strings.ToLower(spelled), ".v1")} {
		mapping := mappingOf(mapper, name)
		if mapping == nil {
			continue
		}
		for _, list := range c.lists {
			i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == mapping.Resource.Resource })
			if gv := mapping.Resource.GroupVersion(); i >= 0 && list.GroupVersion == gv.String() {
				found.APIResource = list.APIResources[i]
				return watchable(found, gv)
			}
		}
	}

	var broken []string
	for gv := range c.broken {
		broken = append(broken, gv.String())
	}
	aside := ""
	if slices.Sort(broken); broken != nil {
		aside = " (" + strings.Join(broken, ", ") + " did not answer)"
	}
	return found, fmt.Errorf("%w %q%s; 'kubectl api-resources' lists those that it has", errNoResource, spelled, aside)
}

// mappingOf tries the readings of a name in kubectl's order: as a resource before a kind,
// and a.b.c as name, version and group before name and group. It returns nil if none fits.
func mappingOf(mapper meta.RESTMapper, name string) *meta.RESTMapping {
	versionedResource, resource := schema.ParseResourceArg(name)
	versionedKind, kind := schema.ParseKindArg(name)

	var kinds []*schema.GroupVersionKind
	for _, reading := range []*schema.GroupVersionResource{versionedResource, new(resource.WithVersion(""))} {
		if reading == nil {
			continue
		}
		if itsKind, err := mapper.KindFor(*reading); err == nil {
			kinds = append(kinds, &itsKind)
		}
	}
	for _, reading := range append(kinds, versionedKind, new(kind.WithVersion(""))) {
		if reading == nil {
			continue
		}
		if mapping, err := mapper.RESTMapping(reading.GroupKind(), reading.Version); err == nil {
			return mapping
		}
	}
	return nil
}

func watchable(found match, gv schema.GroupVersion) (match, error) {
	if !slices.Contains(found.Verbs, "watch") {
		return found, fmt.Errorf("%w %s; 'kubectl api-resources --verbs=watch' lists what it can", errUnwatchable, found.Name)
	}
	found.Group, found.Version = gv.Group, gv.Version
	return found, nil
}

// resourceNames is for shell completion, which has no use for errors.
func resourceNames(ctx context.Context, config *rest.Config) (names []string) {
	d, err := newDiscoverer(ctx, config)
	if err != nil {
		return nil
	}
	c, err := abandonable(ctx, func() (*catalog, error) { return readCatalog(d.client) })
	if err != nil {
		return nil
	}
	for _, list := range c.lists {
		gv, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "watch") && !strings.Contains(r.Name, "/") {
				names = append(names, gv.WithResource(r.Name).GroupResource().String())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
