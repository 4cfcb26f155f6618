package ctrlcache

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// The tests are inside the package, since a user sees what is recognized only in the CPU time.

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

func TestOnlyHandlersWithoutCodeOfTheUsersGoWithoutCopies(t *testing.T) {
	var (
		object = &handler.EnqueueRequestForObject{}
		owner  = handler.EnqueueRequestForOwner(scheme.Scheme, nil, &corev1.Service{}, handler.OnlyControllerOwner())
		mapped = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return nil })
		own    = predicate.NewPredicateFuncs(func(client.Object) bool { return true })
		stock  = predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.Not[client.Object](&predicate.LabelChangedPredicate{}))
	)
	changedOwner := owner.(handler.Funcs)
	changedOwner.DeleteFunc = func(context.Context, event.DeleteEvent, workqueue.TypedRateLimitingInterface[reconcile.Request]) {}
	for name, c := range map[string]struct {
		handler    handler.EventHandler
		predicates []predicate.Predicate
		want       bool
	}{
		"For":                          {object, nil, true},
		"Owns":                         {owner, nil, true},
		"stock predicates":             {owner, []predicate.Predicate{stock, predicate.ResourceVersionChangedPredicate{}}, true},
		"a predicate of the user's":    {object, []predicate.Predicate{stock, own}, false},
		"the same inside a stock one":  {owner, []predicate.Predicate{predicate.And(stock, predicate.Predicate(own))}, false},
		"a function in a stock one":    {object, []predicate.Predicate{predicate.GenerationChangedPredicate{TypedFuncs: own}}, false},
		"a type that embeds one":       {object, []predicate.Predicate{ownPredicate{}}, false},
		"a map function":               {mapped, nil, false},
		"the same, wrapped as Owns is": {handler.WithLowPriorityWhenUnchanged(mapped), nil, false},
		"Owns with one other function": {changedOwner, nil, false},
	} {
		spy := spyCache{added: make(chan toolscache.ResourceEventHandler)}
		if err := source.Kind[client.Object](spy, &corev1.Pod{}, c.handler, c.predicates...).Start(t.Context(), nil); err != nil {
			t.Fatal(err)
		}
		if got := onlyEnqueues(<-spy.added); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	for _, h := range []toolscache.ResourceEventHandler{nil, toolscache.ResourceEventHandlerFuncs{}, &toolscache.ResourceEventHandlerFuncs{}} {
		if onlyEnqueues(h) {
			t.Errorf("a %T goes without copies", h)
		}
	}
}

func TestOnlyTheStockTransformIsTakenForIt(t *testing.T) {
	strip := cache.TransformStripManagedFields()
	wrapped := func(object any) (any, error) { return strip(object) }
	if got := [...]bool{stripsManagedFields(strip), stripsManagedFields(wrapped), stripsManagedFields(nil)}; got != [...]bool{true, false, false} {
		t.Errorf("the stock transform, a wrapper and nil: got %v", got)
	}
}
