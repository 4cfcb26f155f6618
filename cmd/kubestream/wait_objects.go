package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream/readiness"
)

// parseArguments reads RESOURCE, RESOURCE NAME... or RESOURCE/NAME..., as kubectl does. A reference has
// no APIVersion, and its Kind is spelled as it was typed.
func (f *waitFlags) parseArguments(args []string) (refs []readiness.Ref, _ error) {
	switch {
	case len(args)+len(f.files) == 0:
		return nil, usagef("give a manifest with -f, or objects, as in deploy/web job/migrate")
	case len(f.files) > 0 && (f.allNamespaces || f.labels+f.fields != ""):
		return nil, usagef("-f names its objects, so it cannot be combined with -A or a selector")
	}
	var shared string // the RESOURCE of RESOURCE NAME...
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		shared, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		kinds, name, named := strings.Cut(shared+arg, "/")
		if slices.Contains(strings.Split(kinds, ","), "") || named && (name == "" || strings.Contains(name, "/")) || !named && len(args) > 1 {
			return nil, usagef("%q is not an object: write them all as in deploy/web job/migrate, or as in deploy web api", arg)
		}
		refs = append(refs, readiness.Ref{Kind: kinds, Name: name, Labels: f.labels, Fields: f.fields})
	}
	return refs, f.check()
}

// A placement is the objects of a wait, in their clusters and namespaces.
type placement struct {
	refs     []readiness.Ref
	clusters map[string]*rest.Config
	typed    []kube.Resource // what the names on the command line stand for
}

// locate repeats the references for each cluster, and reports what is wrong with a cluster before the wait begins.
func (f *waitFlags) locate(ctx context.Context, c *console, given []readiness.Ref) (*placement, error) {
	sites, err := f.load()
	if err != nil {
		return nil, err
	}
	p := &placement{clusters: map[string]*rest.Config{}}
	for _, s := range sites {
		typed, err := f.checkKinds(ctx, c, s, given)
		if err != nil {
			return nil, s.explain(err)
		}
		refs, err := f.inNamespaces(ctx, s, given)
		if err != nil {
			return nil, s.explain(err)
		}
		if !f.keepTrying {
			awaitRoles(s.config)
		}
		p.refs = append(p.refs, refs...)
		p.typed = append(p.typed, typed...)
		p.clusters[s.name] = s.config
	}
	return p, nil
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

// checkKinds returns the resources of the kinds that were typed, as far as the server has them.
func (f *waitFlags) checkKinds(ctx context.Context, c *console, s site, given []readiness.Ref) (typed []kube.Resource, _ error) {
	var spellings []string
	for _, ref := range given {
		if ref.APIVersion == "" {
			spellings = append(spellings, ref.Kind)
		} else if err := f.checkKind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()); err != nil {
			return nil, err
		}
	}
	if len(spellings) == 0 {
		_, err := findKinds(ctx, c, s.config, "pods", f.keepTrying) // this only proves that the server is there
		return nil, err
	}
	typed, err := findKinds(ctx, c, s.config, strings.Join(spellings, ","), f.keepTrying)
	if errors.Is(err, kubestream.ErrUnknownKind) {
		return nil, nil // the wait decides whether it may still be installed
	}
	for _, resource := range typed {
		if err := f.checkKind(groupKindOf(resource)); err != nil {
			return nil, err
		}
	}
	return typed, err
}

func groupKindOf(resource kube.Resource) schema.GroupKind {
	return schema.GroupKind{Group: resource.Group, Kind: resource.Kind}
}

func (f *waitFlags) checkKind(kind schema.GroupKind) error {
	hasRollout := slices.Contains([]string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"}, kind.String())
	switch {
	case f.countsPods && kind.String() != "Pod": // a custom resource can take the short name "po" for itself
		return usagef("--ready is for pods, but on this server the name stands for %s; write pods in full", kind)
	case f.waitsFor("rollout") && !hasRollout:
		return usagef("--for rollout is for Deployments, StatefulSets, DaemonSets and Jobs, not %s; without --for, each kind has its own rule", kind)
	default:
		return nil
	}
}

// plural spells the resource of a status, as in "deployments.apps".
func (p *placement) plural(ref readiness.Ref) string {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
	for _, resource := range p.typed {
		if groupKindOf(resource) == kind {
			return resource.String()
		}
	}
	return ref.Object()
}
