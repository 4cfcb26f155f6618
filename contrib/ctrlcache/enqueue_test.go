package ctrlcache

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubestream/kubestream/test/rig/must"
)

// The test is inside the package, since a user sees what is recognized only in the CPU time.

// A spyCache passes on the handler that a source adds to its informer, and then refuses it.
type spyCache struct {
	cache.Cache
	added chan toolscache.ResourceEventHandler
}

type spyInformer struct {
	cache.Informer
	added chan toolscache.ResourceEventHandler
}

func (c spyCache) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return spyInformer{added: c.added}, nil
}

func (i spyInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.added <- h
	return nil, context.Canceled
}

type ownPredicate struct {
	predicate.GenerationChangedPredicate
}

func TestOnlyAHandlerThatReadsNoMoreThanTheyHaveGetsStandIns(t *testing.T) {
	spy := spyCache{added: make(chan toolscache.ResourceEventHandler)}
	watching := func(h handler.EventHandler, predicates ...predicate.Predicate) source.Source {
		return source.Kind[client.Object](spy, &corev1.Pod{}, h, predicates...)
	}
	object := &handler.EnqueueRequestForObject{}
	own := predicate.NewPredicateFuncs(func(client.Object) bool { return true })
	for name, c := range map[string]struct {
		source source.Source
		want   bool
	}{
		"For":                       {watching(object), true},
		"predicates on metadata":    {watching(object, predicate.GenerationChangedPredicate{}, predicate.LabelChangedPredicate{}), true},
		"one on annotations":        {watching(object, predicate.AnnotationChangedPredicate{}), false},
		"one of the program's":      {watching(object, predicate.GenerationChangedPredicate{}, own), false},
		"a function in a stock one": {watching(object, predicate.GenerationChangedPredicate{TypedFuncs: own}), false},
		"a type that embeds one":    {watching(object, ownPredicate{}), false},
		"Owns":                      {watching(handler.EnqueueRequestForOwner(scheme.Scheme, nil, &corev1.Service{})), false},
		"a source of one type":      {source.Kind(spy, &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{}), false},
	} {
		must.OK(t, c.source.Start(t.Context(), nil))
		if got := onlyEnqueues(<-spy.added); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	for _, h := range []toolscache.ResourceEventHandler{nil, toolscache.ResourceEventHandlerFuncs{}, &toolscache.ResourceEventHandlerFuncs{}} {
		if onlyEnqueues(h) {
			t.Errorf("a %T gets stand-ins", h)
		}
	}
}
