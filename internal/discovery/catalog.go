package discovery

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

const (
	// parallelGroups bounds the requests to a server without aggregated discovery.
	parallelGroups = 32
	// groupAttempts is how often a group is asked for, while its fault may be a brief one.
	groupAttempts = 4
)

// A Catalog is one reading of a server's discovery documents.
type Catalog struct {
	// resources are in the server's order of priority, by group and then by version. Each has its Group and Version.
	resources []metav1.APIResource

	// broken has the group versions that have not answered. Their resources may be missing.
	broken map[schema.GroupVersion]error

	requests int // how many it took
	warn     func(text string)
}

// Read returns a catalog that can resolve the names. With no names, it has every group.
func (c *Client) Read(ctx context.Context, names ...string) (*Catalog, error) {
	catalog := &Catalog{broken: map[schema.GroupVersion]error{}, requests: 2, warn: c.warner(ctx)}
	core, err := c.document(ctx, corePath)
	if apierrors.IsForbidden(err) && allOf(names, podsName.MatchString) {
		core, err = onlyPods, nil // if the server has a complaint about pods too, their watch will hear it
	}
	if err != nil {
		return nil, err
	}
	catalog.add(schema.GroupVersion{Version: "v1"}, core.Resources)
	if core == onlyPods || allOf(names, catalog.isCoreName) {
		return catalog, nil
	}

	all, err := c.document(ctx, groupsPath)
	if err != nil {
		return nil, err
	}
	for _, group := range all.Aggregated {
		catalog.addAggregated(group)
	}
	c.readEach(ctx, all.Groups, catalog)
	return catalog, context.Cause(ctx)
}

// Pods can be followed without the right to use discovery.
var (
	podsName = regexp.MustCompile(`(?i)^(po|pod|pods)(\.v1)?\.?$`)
	onlyPods = &document{Resources: []metav1.APIResource{{Name: "pods", Kind: "Pod", ShortNames: []string{"po"}, Namespaced: true, Verbs: []string{"watch"}}}}
)

// allOf is false if there are no names.
func allOf(names []string, holds func(string) bool) bool {
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !holds(name) })
}

// warner returns the function that passes a warning to the config's handler, if it has one.
func (c *Client) warner(ctx context.Context) func(string) {
	const code = 299 // as in the server's own warnings
	return func(text string) {
		if handler := c.config.WarningHandlerWithContext; handler != nil {
			handler.HandleWarningHeaderWithContext(ctx, code, "", text)
		} else if handler := c.config.WarningHandler; handler != nil {
			handler.HandleWarningHeader(code, "", text)
		}
	}
}

// readEach is for a server without aggregated discovery, which has one document for each version of each group.
func (c *Client) readEach(ctx context.Context, groups []metav1.APIGroup, into *Catalog) {
	type answer struct {
		version  schema.GroupVersion
		document *document
		err      error
	}
	var answers []*answer
	var asking errgroup.Group
	asking.SetLimit(parallelGroups)
	for _, group := range groups {
		for _, version := range preferredFirst(group) {
			a := &answer{version: schema.GroupVersion{Group: group.Name, Version: version}}
			answers = append(answers, a)
			asking.Go(func() error {
				a.document, a.err = c.groupDocument(ctx, a.version)
				return nil
			})
		}
	}
	_ = asking.Wait() // each answer has its own error

	into.requests += len(answers)
	for _, a := range answers {
		if a.err == nil {
			into.add(a.version, a.document.Resources)
		} else if !apierrors.IsNotFound(a.err) {
			into.broken[a.version] = a.err
		}
	}
}

func preferredFirst(group metav1.APIGroup) (versions []string) {
	for _, v := range group.Versions {
		if v.Version == group.PreferredVersion.Version {
			versions = slices.Insert(versions, 0, v.Version)
		} else {
			versions = append(versions, v.Version)
		}
	}
	return versions
}

// groupDocument rides out brief faults. Without its group, a name could resolve to a kind of another group.
func (c *Client) groupDocument(ctx context.Context, version schema.GroupVersion) (*document, error) {
	for attempt := 1; ; attempt++ {
		d, err := c.document(ctx, pathOf(version))
		if err == nil || !isBrief(err) || attempt == groupAttempts {
			return d, err
		}
		if err := pipe.Sleep(ctx, time.Duration(attempt)*DocumentAge); err != nil {
			return nil, err
		}
	}
}

// isBrief is false of a 5xx and of silence. Those come from an aggregated API that is down, and can last for days.
func isBrief(err error) bool {
	lostConnection := source.ClassOf(err) == source.Lost && !errors.Is(err, context.DeadlineExceeded)
	return lostConnection || apierrors.IsTooManyRequests(err) || apierrors.IsForbidden(err)
}

func pathOf(version schema.GroupVersion) string {
	if version.Group == "" {
		return "api/" + version.Version
	}
	return groupsPath + "/" + version.String()
}

func (c *Catalog) add(version schema.GroupVersion, resources []metav1.APIResource) {
	for _, r := range resources {
		if isSubresource := strings.Contains(r.Name, "/"); !isSubresource {
			r.Group, r.Version = version.Group, version.Version
			c.resources = append(c.resources, r)
		}
	}
}

var errStaleGroup = errors.New("the server cannot reach this aggregated API")

func (c *Catalog) addAggregated(group apidiscoveryv2.APIGroupDiscovery) {
	for _, version := range group.Versions {
		if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
			c.broken[schema.GroupVersion{Group: group.Name, Version: version.Version}] = errStaleGroup
		}
		for _, r := range version.Resources {
			if r.ResponseKind == nil || r.ResponseKind.Kind == "" {
				continue // it has only subresources
			}
			c.resources = append(c.resources, metav1.APIResource{
				Group: group.Name, Version: version.Version, Name: r.Resource, SingularName: r.SingularResource, Kind: r.ResponseKind.Kind,
				Namespaced: r.Scope == apidiscoveryv2.ScopeNamespace, Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
			})
		}
	}
}

// FindKind returns the resource of a kind, as a manifest names it. If the kind is not in the
// given version, another version will do, since its objects are the same.
// The error is an [*UnknownError] if the server does not have the kind.
func (c *Client) FindKind(ctx context.Context, kind schema.GroupVersionKind) (kube.Resource, error) {
	isIt := func(r metav1.APIResource) bool { return r.Group == kind.Group && strings.EqualFold(r.Kind, kind.Kind) }
	catalog := &Catalog{}
	own, err := c.document(ctx, pathOf(kind.GroupVersion()))
	if err == nil {
		catalog.add(kind.GroupVersion(), own.Resources)
	} else if !apierrors.IsNotFound(err) {
		return kube.Resource{}, err
	}
	if !slices.ContainsFunc(catalog.resources, isIt) {
		// This also proves that a 404 came from the API server, and not from a proxy that has lost it.
		catalog, err = c.Read(ctx)
		if err != nil {
			return kube.Resource{}, err
		}
	}
	if i := slices.IndexFunc(catalog.resources, isIt); i >= 0 {
		return watchable(catalog.resources[i])
	}
	if err := catalog.faultOf(kind.Group); err != nil {
		return kube.Resource{}, err
	}
	unknown := catalog.unknown(strings.ToLower(kind.Kind), kind.Group)
	unknown.what = "kind \"" + kind.Kind + "\" in " + kind.GroupVersion().String()
	return kube.Resource{}, unknown
}

// faultOf returns why some version of a group has not answered, or nil.
func (c *Catalog) faultOf(group string) error {
	for version, err := range c.broken {
		if version.Group == group {
			return err
		}
	}
	return nil
}

// anyKind as a Type turns the check of fields off. A reader of several kinds names fields that only some of them have.
var anyKind = &unstructured.Unstructured{}

func resourceOf(r metav1.APIResource) kube.Resource {
	return kube.Resource{Group: r.Group, Version: r.Version, Name: r.Name, Kind: r.Kind, ClusterScoped: !r.Namespaced, Type: anyKind}
}

func canWatch(r metav1.APIResource) bool { return slices.Contains(r.Verbs, "watch") }

func watchable(r metav1.APIResource) (kube.Resource, error) {
	if !canWatch(r) {
		return kube.Resource{}, fatal(errors.New("the server cannot watch " + r.Name + "; 'kubectl api-resources --verbs=watch' lists what it can"))
	}
	return resourceOf(r), nil
}
