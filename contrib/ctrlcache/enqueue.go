package ctrlcache

import (
	"reflect"
	"slices"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// metadataPredicates read only what a stand-in has.
var metadataPredicates = []reflect.Type{
	reflect.TypeFor[predicate.GenerationChangedPredicate](),
	reflect.TypeFor[predicate.LabelChangedPredicate](),
	reflect.TypeFor[predicate.ResourceVersionChangedPredicate](),
}

// onlyEnqueues is true of the handler behind a builder's For, if it has no predicates but metadataPredicates.
// That handler needs no unpacked object. If a release changes its form, it is not recognized, which costs only CPU.
func onlyEnqueues(h toolscache.ResourceEventHandler) bool {
	v := reflect.Indirect(reflect.ValueOf(h))
	if v.Kind() != reflect.Struct || !strings.HasPrefix(v.Type().PkgPath(), "sigs.k8s.io/controller-runtime/") {
		return false
	}
	inner, predicates := v.FieldByName("handler"), v.FieldByName("predicates")
	if typeIn(inner) != reflect.TypeFor[*handler.EnqueueRequestForObject]() || predicates.Kind() != reflect.Slice {
		return false
	}
	for _, p := range predicates.Seq2() {
		// One that is not zero has a function of the program's.
		if !slices.Contains(metadataPredicates, typeIn(p)) || !p.Elem().IsZero() {
			return false
		}
	}
	return true
}

// typeIn returns the type of the value in an interface, or nil.
func typeIn(v reflect.Value) reflect.Type {
	if v.Kind() != reflect.Interface || v.IsNil() {
		return nil
	}
	return v.Elem().Type()
}
