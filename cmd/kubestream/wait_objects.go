package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

// A placement is the objects of a wait, in their clusters and namespaces.
type placement struct {
	refs     []readiness.Ref
	clusters map[string]*rest.Config
	typed    []kube.Resource // what the names on the command line stand for
	kinds    []groupKind     // of the objects that are not excluded
	isOpen   bool            // there may be more kinds, since a name is not known yet
	excluded map[exclusion]bool

	findKinds func(spelled string) ([]kube.Resource, error)
}

// An exclusion without a name is for the whole kind.
type exclusion struct {
	kind groupKind
	name string
}

// locate repeats the references for each cluster, and reports what is wrong with a cluster before the wait begins.
func (f *waitFlags) locate(ctx context.Context, c *console, given []readiness.Ref) (*placement, error) {
	sites, err := f.load()
	if err != nil {
		return nil, err
	}
	p := &placement{clusters: map[string]*rest.Config{}, excluded: map[exclusion]bool{}}
	p.findKinds = func(spelled string) ([]kube.Resource, error) {
		found, _, err := findKindsAnywhere(ctx, c, sites, spelled, false)
		return found, err
	}
	for _, s := range sites {
		typed, err := findKinds(ctx, c, s.config, typedKinds(given), f.keepTrying)
		if errors.Is(err, kubestream.ErrUnknownKind) {
			p.isOpen = true // the wait decides whether it may still be installed
		} else if err != nil {
			return nil, s.explain(err)
		}
		refs, err := f.inNamespaces(ctx, s, given)
		if err != nil {
			return nil, s.explain(err)
		}
		if !f.keepTrying {
			awaitRoles(s.config)
		}
		if slices.ContainsFunc(given, isTyped) {
			p.typed = append(p.typed, typed...)
		}
		p.refs = append(p.refs, refs...)
		p.clusters[s.name] = s.config
	}
	return p, p.exclude(f.exclude)
}

// typedKinds returns the names to look up. If none was typed, the pods prove that the server is there.
func typedKinds(refs []readiness.Ref) string {
	var names []string
	for _, ref := range refs {
		if isTyped(ref) {
			names = append(names, ref.Kind)
		}
	}
	return cmp.Or(strings.Join(names, ","), "pods")
}

// exclude reads the values of --exclude, and notes the kinds that are left.
func (p *placement) exclude(values []string) error {
	for _, value := range values {
		spelled, name, named := strings.Cut(value, "/")
		if spelled == "" || named && name == "" {
			return usagef("--exclude %q is not a kind or an object: write it as in jobs or job/seed", value)
		}
		kinds, err := p.kindsNamed(spelled)
		if err != nil {
			return err
		}
		for _, kind := range kinds {
			p.excluded[exclusion{kind, name}] = true
		}
	}
	add := func(kind groupKind, name string) {
		if !p.excluded[exclusion{kind, name}] && !p.excluded[exclusion{kind: kind}] && !p.has(kind) {
			p.kinds = append(p.kinds, kind)
		}
	}
	for _, resource := range p.typed {
		add(groupKindOf(resource), "")
	}
	for _, ref := range p.refs {
		if !isTyped(ref) {
			add(kindOfRef(ref), ref.Name)
		}
	}
	return nil
}

func (p *placement) excludes(ref readiness.Ref) bool {
	kind := kindOfRef(ref)
	return p.excluded[exclusion{kind, ref.Name}] || p.excluded[exclusion{kind: kind}]
}

func (p *placement) has(kind groupKind) bool { return slices.Contains(p.kinds, kind) }

// kindsNamed resolves the name in a flag. A kind of the manifest comes first, since the server may not have it yet.
func (p *placement) kindsNamed(spelled string) (kinds []groupKind, _ error) {
	for _, ref := range p.refs {
		kind := kindOfRef(ref)
		isMeant := strings.EqualFold(spelled, kind.Kind) || strings.EqualFold(spelled, kind.String())
		if isMeant && !isTyped(ref) && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	if kinds != nil {
		return kinds, nil
	}
	resources, err := p.findKinds(spelled)
	if errors.Is(err, kubestream.ErrUnknownKind) {
		return nil, usageError{err}
	}
	for _, resource := range resources {
		kinds = append(kinds, groupKindOf(resource))
	}
	return kinds, err
}

// inNamespaces gives the selected namespaces of one cluster to each reference that has none.
func (f *waitFlags) inNamespaces(ctx context.Context, s site, given []readiness.Ref) (refs []readiness.Ref, _ error) {
	selected := sync.OnceValues(func() ([]string, error) { return s.presentNamespaces(ctx, f.keepTrying) })
	for _, ref := range given {
		ref.Cluster = s.name
		if ref.Namespace != "" {
			refs = append(refs, ref)
			continue
		}
		namespaces, err := selected()
		if err != nil {
			return nil, err
		}
		for _, ref.Namespace = range namespaces {
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

// plural spells the resource of a status, as in "deployments.apps".
func (p *placement) plural(ref readiness.Ref) string {
	for _, resource := range p.typed {
		if groupKindOf(resource) == kindOfRef(ref) {
			return resource.String()
		}
	}
	return ref.Object()
}
