package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/readiness"
)

// A target is what a watch follows: a selection, resolved against its clusters.
type target struct {
	sites     []site
	answering site       // the one that has resolved the names
	query     kube.Query // the selectors

	spellings  []string        // the names of the kinds, as they were typed or as a manifest has them
	kinds      []kube.Resource // what they stand for at the start
	lacksKinds bool            // a manifest has a kind that is not installed yet
	keepTrying bool

	// named has the objects of each kind. It is empty if whole kinds are followed.
	// A key without a namespace is for each selected namespace.
	named map[groupKind][]stream.Key
}

// resolve finds the clusters and the kinds.
func (s *selection) resolve(ctx context.Context, c *console, refs []readiness.Ref) (*target, error) {
	sites, err := s.load()
	if err != nil {
		return nil, err
	}
	t := &target{sites: sites, query: kube.Query{Labels: s.labels, Fields: s.fields}, keepTrying: s.keepTrying, named: map[groupKind][]stream.Key{}}
	resolved := map[string][]groupKind{}
	for _, ref := range refs {
		spelled := ref.Kind
		if !isTyped(ref) {
			spelled = kindOfRef(ref).String()
		}
		if resolved[spelled] == nil {
			resolved[spelled], err = t.addKinds(ctx, c, spelled, ref)
			if err != nil {
				return nil, err
			}
		}
		for _, kind := range resolved[spelled] {
			if ref.Name != "" {
				t.named[kind] = append(t.named[kind], stream.Key{Namespace: ref.Namespace, Name: ref.Name})
			}
		}
	}
	return t, nil
}

func (t *target) addKinds(ctx context.Context, c *console, spelled string, ref readiness.Ref) (kinds []groupKind, _ error) {
	t.spellings = append(t.spellings, spelled)
	found, answering, err := findKindsAnywhere(ctx, c, t.sites, spelled, t.keepTrying && isTyped(ref))
	if errors.Is(err, kubestream.ErrUnknownKind) && !isTyped(ref) {
		t.lacksKinds = true // the manifest may install it
		return []groupKind{kindOfRef(ref)}, nil
	}
	t.answering = answering
	for _, resource := range found {
		kinds = append(kinds, groupKindOf(resource))
		if !slices.Contains(t.kinds, resource) {
			t.kinds = append(t.kinds, resource)
		}
	}
	return kinds, err
}

// hasSeveralKinds decides whether origins and rows name the kind.
func (t *target) hasSeveralKinds() bool {
	return len(t.kinds) != 1 || t.lacksKinds || strings.Contains(t.spellings[0], "*")
}

func (t *target) layout() layout {
	l := layout{sites: t.sites, namesKind: t.hasSeveralKinds()}
	l.hidesNamespace = l.namesKind && t.hasOneNamespace()
	l.hasMemberList = l.namesKind || t.sites[0].namespaces.Labels != "" && !t.kinds[0].ClusterScoped
	return l
}

// hasOneNamespace is true if the namespace is the same in every row.
func (t *target) hasOneNamespace() bool {
	seen := map[string]bool{}
	for _, s := range t.sites {
		for _, name := range s.namespaces.Names {
			seen[name] = true
		}
	}
	for _, keys := range t.named {
		for _, key := range keys {
			if key.Namespace != "" {
				seen[key.Namespace] = true
			}
		}
	}
	return len(seen) == 1 && !seen[""] && t.sites[0].namespaces.Labels == ""
}

// requirePods is for --ready. A custom resource can take the short name "po" for itself.
func (t *target) requirePods() error {
	if t.hasSeveralKinds() || t.kinds[0].String() != "pods" {
		return usagef("--ready is for pods, but on this server the name stands for %s; write pods in full", t.kinds)
	}
	return nil
}

// String spells the kinds and the names. For one kind and at most one name, that is as in "deployments.apps/web".
func (t *target) String() string {
	var parts []string
	for kind, keys := range t.named {
		resource := kind.String()
		if !t.hasSeveralKinds() {
			resource = t.kinds[0].String()
		}
		for _, key := range keys {
			parts = append(parts, resource+"/"+key.String())
		}
	}
	switch {
	case len(parts) > 0:
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(parts))), " ")
	case t.hasSeveralKinds():
		return strings.Join(t.spellings, ",") // what they stand for may change
	default:
		return t.kinds[0].String()
	}
}

// An opener returns the pipeline of one watch.
type opener[T any] func(*rest.Config, kube.Resource, kube.Query) stream.Pipeline[T]

// follow merges the pipelines of t's clusters, kinds and namespaces, in that order.
// Where there is only one, there is no merge, and so no origin.
func follow[T any](t *target, open opener[T]) stream.Pipeline[T] {
	clusters := map[string]stream.Pipeline[T]{}
	for _, s := range t.sites {
		ofKind := func(kind kube.Resource) stream.Pipeline[T] { return followKind(t, s, kind, open) }
		if t.hasSeveralKinds() {
			clusters[s.name] = kubestream.OfKinds(s.config, kubestream.Kinds{Names: t.spellings, KeepTrying: t.keepTrying}, ofKind)
		} else {
			clusters[s.name] = ofKind(t.kinds[0])
		}
	}
	if len(clusters) == 1 {
		return clusters[""]
	}
	return stream.Merge(clusters)
}

// followKind returns nil for a kind of which no object is wanted.
func followKind[T any](t *target, s site, kind kube.Resource, open opener[T]) stream.Pipeline[T] {
	keys := t.named[groupKindOf(kind)]
	if len(t.named) > 0 && len(keys) == 0 {
		return nil
	}
	inNamespace := func(namespace string) stream.Pipeline[T] {
		query := t.query
		query.Namespace = namespace
		names := map[string]bool{}
		for _, key := range keys {
			if kind.ClusterScoped || key.Namespace == namespace || key.Namespace == "" && s.selects(namespace) {
				query.Name, names[key.Name] = key.Name, true
			}
		}
		if len(names) <= 1 {
			return open(s.config, kind, query)
		}
		query.Name = ""
		return onlyNamed(open(s.config, kind, query), names)
	}
	switch namespaces := s.namespacesOf(keys); {
	case kind.ClusterScoped:
		return inNamespace("")
	case len(namespaces.Names) == 1:
		return inNamespace(namespaces.Names[0])
	default:
		return kubestream.InNamespaces(s.config, namespaces, inNamespace)
	}
}

func (s site) selects(namespace string) bool {
	return s.namespaces.Labels != "" || slices.Contains(s.namespaces.Names, namespace)
}

// namespacesOf returns the namespaces that hold the keys, or the selected ones if there are no keys.
func (s site) namespacesOf(keys []stream.Key) kubestream.Namespaces {
	if len(keys) == 0 || s.namespaces.Labels != "" {
		return s.namespaces
	}
	var names []string
	for _, key := range keys {
		if key.Namespace == "" {
			names = append(names, s.namespaces.Names...)
		} else {
			names = append(names, key.Namespace)
		}
	}
	return kubestream.Namespaces{Names: slices.Compact(slices.Sorted(slices.Values(names)))}
}

// onlyNamed drops the objects with other names. The server can select only one name.
func onlyNamed[T any](p stream.Pipeline[T], names map[string]bool) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		to := stream.NewEmitter(ctx, out)
		return p.Each(ctx, func(ev stream.Event[T]) error {
			if !ev.Type.IsMarker() && !names[ev.Key.Name] {
				return to.Drop(ev)
			}
			return to.Send(ev)
		})
	}
}
