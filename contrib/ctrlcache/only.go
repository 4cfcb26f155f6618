package ctrlcache

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubestream/kubestream/source/kube"
)

// partialKinds is [Options.Only], checked. It has nil for a kind that is kept whole.
type partialKinds map[schema.GroupVersionKind]*partialKind

type partialKind struct {
	name   string
	paths  string // for kube.Query
	fields field  // the whole object
	custom bool   // the kind is not one of Kubernetes itself
}

func parseOnly(only map[client.Object][]string, scheme *runtime.Scheme) (partialKinds, error) {
	kinds := partialKinds{}
	for example, paths := range only {
		if example == nil {
			return nil, errors.New("a key of Options.Only is nil")
		}
		kind, err := apiutil.GVKForObject(example, scheme)
		switch {
		case err != nil:
			return nil, fmt.Errorf("find the kind of a key of Options.Only: %w", err)
		case kinds[kind] != nil:
			return nil, fmt.Errorf("the kind %s is in Options.Only more than once", kind.Kind)
		case strings.Join(paths, "") == "":
			return nil, fmt.Errorf("the kind %s has no paths in Options.Only: leave it out to keep all fields, or name metadata.name to keep none", kind.Kind)
		}
		partial, err := newPartialKind(kind, strings.Join(paths, ","), scheme)
		if err != nil {
			return nil, fmt.Errorf("the paths of %s in Options.Only: %w", kind.Kind, err)
		}
		kinds[kind] = partial
	}
	return kinds, nil
}

// alwaysKept has the fields that a stream keeps unasked, and that a patch may therefore replace.
const alwaysKept = ",metadata.ownerReferences,metadata.finalizers"

func newPartialKind(kind schema.GroupVersionKind, paths string, scheme *runtime.Scheme) (*partialKind, error) {
	named, err := kube.ParsePaths(paths)
	if typed, unknown := scheme.New(kind); err == nil && unknown == nil {
		err = named.Check(typed)
	}
	if err != nil {
		return nil, err
	}
	builtIn, _ := clientgoscheme.Scheme.New(kind)
	p := &partialKind{name: kind.Kind, paths: paths, custom: kube.ResourceOf(builtIn).Name == ""}
	if p.custom {
		paths += ",status" // which the backend always keeps
	}
	p.fields.kept, err = kube.ParsePaths(paths + alwaysKept)
	return p, err
}

// holds reports whether object has come from the cache. It is false if p is nil.
func (p *partialKind) holds(object metav1.Object) bool { return p != nil && kube.IsPartial(object) }

func (p *partialKind) refuse(verb string, object client.Object, reason string) error {
	name := strings.TrimPrefix(client.ObjectKeyFromObject(object).String(), "/")
	return fmt.Errorf("cannot %s %s %q: %w, and %s", verb, p.name, name, ErrPartialObject, reason)
}

// checkSelector accepts any selector if p is nil.
func (p *partialKind) checkSelector(selector labels.Selector) error {
	if p == nil || selector == nil {
		return nil
	}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if !p.fields.child("metadata").child("labels").child(r.Key()).isWhole() {
			return fmt.Errorf("cannot list %s by the label %q, which the cache does not keep: add metadata.labels to Options.Only", p.name, r.Key())
		}
	}
	return nil
}

// A field is a place in an object. The elements of a list have the place of the list.
type field struct {
	kept  kube.Paths
	names []string
}

func (f field) child(name string) field { return field{f.kept, append(slices.Clip(f.names), name)} }

func (f field) String() string { return strings.Join(f.names, ".") }

func (f field) isWhole() bool {
	all, _ := f.kept.Covers(f.names...)
	return all
}

func (f field) isDropped() bool {
	_, some := f.kept.Covers(f.names...)
	return !some
}
