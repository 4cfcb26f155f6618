package kubetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	smd "sigs.k8s.io/structured-merge-diff/v6/schema"

	"github.com/kubestream/kubestream/test/rig/must"
)

// mergeRules lists each path whose list is merged, or whose map is atomic. Nothing below an atomic value matters.
func mergeRules(s *smd.Schema, ref smd.TypeRef, path string) (rules []string) {
	atom, _ := s.Resolve(ref)
	switch {
	case atom.Scalar != nil || strings.HasSuffix(path, ".managedFields"):
	case atom.List != nil && atom.List.ElementRelationship == smd.Associative:
		return append(mergeRules(s, atom.List.ElementType, path), fmt.Sprint(path, " by ", slices.Sorted(slices.Values(atom.Keys))))
	case atom.Map != nil && atom.Map.ElementRelationship == smd.Atomic:
		return []string{path + " is atomic"}
	case atom.Map != nil:
		for _, field := range atom.Fields {
			rules = append(rules, mergeRules(s, field.Type, path+"."+field.Name)...)
		}
	}
	return rules
}

func TestTheDerivedSchemasMergeAsThoseOfClientGo(t *testing.T) {
	groups := []string{
		"v1", "apps/v1", "autoscaling/v2", "batch/v1", "certificates.k8s.io/v1", "coordination.k8s.io/v1", "discovery.k8s.io/v1", "events.k8s.io/v1",
		"networking.k8s.io/v1", "node.k8s.io/v1", "policy/v1", "rbac.authorization.k8s.io/v1", "scheduling.k8s.io/v1", "storage.k8s.io/v1",
	}
	converter, compared := applyconfigurations.NewTypeConverter(scheme.Scheme), 0
	for gvk := range scheme.Scheme.AllKnownTypes() {
		obj := must.Get(scheme.Scheme.New(gvk))
		if _, isObject := obj.(metav1.Object); !isObject || !slices.Contains(groups, gvk.GroupVersion().String()) {
			continue
		}
		obj.GetObjectKind().SetGroupVersionKind(gvk)
		theirs, err := converter.ObjectToTyped(obj)
		if err != nil {
			continue // it cannot be applied
		}
		ours := must.Get(newKind(Resource{Group: gvk.Group, Version: gvk.Version, Type: obj})).schema()
		got, want := mergeRules(ours.Schema, ours.TypeRef, gvk.Kind), mergeRules(theirs.Schema(), theirs.TypeRef(), gvk.Kind)
		for _, rule := range slices.Concat(got, want) {
			if slices.Contains(got, rule) != slices.Contains(want, rule) {
				t.Errorf("%s: in client-go that is %t", rule, slices.Contains(want, rule))
			}
		}
		compared++
	}
	if compared < 40 {
		t.Errorf("only %d kinds were compared", compared)
	}
}
