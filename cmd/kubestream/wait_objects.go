package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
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
		for kind := range strings.SplitSeq(kinds, ",") {
			if kind == "" || named && (name == "" || strings.Contains(name, "/")) || !named && len(args) > 1 {
				return nil, usagef("%q is not an object: write them all as in deploy/web job/migrate, or as in deploy web api", arg)
			}
			refs = append(refs, readiness.Ref{Kind: kind, Name: name, Labels: f.labels, Fields: f.fields})
		}
	}
	return refs, f.check()
}

// locate finds the clusters and their kinds, and repeats the references for each cluster.
func (f *waitFlags) locate(ctx context.Context, c *console, given []readiness.Ref, gone bool) (map[string]*kindFinder, []readiness.Ref, error) {
	sites, err := f.load()
	if err != nil {
		return nil, nil, err
	}
	var all []readiness.Ref
	finders := map[string]*kindFinder{}
	for _, s := range sites {
		kinds, refs, err := f.locateIn(ctx, c, s, given, gone)
		if err != nil {
			return nil, nil, s.explain(err)
		}
		finders[s.name], all = kinds, append(all, refs...)
	}
	return finders, all, nil
}

// locateIn gives the selected namespaces of one cluster to each reference that has none.
func (f *waitFlags) locateIn(ctx context.Context, c *console, s site, given []readiness.Ref, gone bool) (_ *kindFinder, refs []readiness.Ref, _ error) {
	// Not before the first kind, whose search says best what is wrong with a cluster.
	selected := sync.OnceValues(func() ([]string, error) { return s.presentNamespaces(ctx, f.keepTrying) })
	kinds := &kindFinder{console: c, config: s.config, found: map[string]*metav1.APIResource{}}
	for _, ref := range given {
		kind, err := kinds.prepare(ctx, ref, f.keepTrying)
		// A kind may still be installed. But a misspelt one must not count as deleted.
		if err != nil && (gone || ctx.Err() != nil || !errors.Is(err, errNoResource)) {
			return nil, nil, err
		}
		if err := f.checkKind(kind); err != nil {
			return nil, nil, err
		}
		if ref.Cluster = s.name; ref.Namespace != "" {
			refs = append(refs, ref)
			continue
		}
		namespaces, err := selected()
		if err != nil {
			return nil, nil, err
		}
		for _, ref.Namespace = range namespaces {
			refs = append(refs, ref)
		}
	}
	if !f.keepTrying {
		awaitRoles(s.config)
	}
	return kinds, refs, nil
}

func (f *waitFlags) checkKind(kind schema.GroupKind) error {
	hasRollout := slices.Contains([]string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"}, kind.String())
	switch {
	case kind.Empty():
		return nil
	case f.countsPods && kind.String() != "Pod": // a custom resource can take the short name "po" for itself
		return usagef("--ready is for pods, but on this server the name stands for %s; write pods in full", kind)
	case f.waitsFor("rollout") && !hasRollout:
		return usagef("--for rollout is for Deployments, StatefulSets, DaemonSets and Jobs, not %s; without --for, each kind has its own rule", kind)
	default:
		return nil
	}
}

// A kindFinder resolves the kinds that were typed.
type kindFinder struct {
	console *console
	config  *rest.Config
	found   map[string]*metav1.APIResource // by spelling; nil if the server did not have it. It is only read during the wait
	asked   sync.Map                       // the references that lookUp has had
}

// prepare returns the kind of a reference, and reports what is wrong with the cluster before the wait begins.
func (k *kindFinder) prepare(ctx context.Context, ref readiness.Ref, keepTrying bool) (schema.GroupKind, error) {
	spelled := ref.Kind
	if ref.APIVersion != "" {
		spelled = "pods" // the library finds the kinds of a manifest, so this only proves that the server is there
	}
	if _, asked := k.found[spelled]; !asked {
		k.found[spelled] = nil
		found, err := findResource(ctx, k.console, k.config, spelled, keepTrying)
		if err != nil {
			return schema.GroupKind{}, err
		}
		k.found[spelled] = &found
	}
	if found := k.found[spelled]; ref.APIVersion == "" && found != nil {
		return schema.GroupKind{Group: found.Group, Kind: found.Kind}, nil
	} else if ref.APIVersion == "" {
		return schema.GroupKind{}, nil
	}
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind(), nil
}

func (k *kindFinder) lookUp(ctx context.Context, ref readiness.Ref) (*metav1.APIResource, error) {
	// The definition of a custom resource can be deleted, so the second question about one goes to the server.
	if _, again := k.asked.LoadOrStore(ref, true); !again {
		return k.found[ref.Kind], nil
	}
	found, err := findResource(ctx, k.console, k.config, ref.Kind, false)
	switch {
	case errors.Is(err, errNoResource):
		return nil, nil
	case errors.Is(err, errUnwatchable):
		return nil, &source.Error{Class: source.Fatal, Err: err}
	default:
		return &found, err
	}
}

// plural spells the resource of a status, as in "deployments.apps".
func (k *kindFinder) plural(ref readiness.Ref) string {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	for _, found := range k.found {
		if found != nil && found.Group == kind.Group && found.Kind == kind.Kind {
			return schema.GroupResource{Group: found.Group, Resource: found.Name}.String()
		}
	}
	return ref.Object()
}
