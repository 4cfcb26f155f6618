package ctrlcache

import (
	"reflect"
	goruntime "runtime"
	"strings"
	"sync"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// This file recognizes controller-runtime's own transform, handlers and predicates. It has to look
// at private fields. If a release changes those, nothing is recognized, which costs only CPU.

// stripsManagedFields compares places in the source, since the compiler copies a closure into each caller.
func stripsManagedFields(transform toolscache.TransformFunc) bool {
	type place struct {
		file string
		line int
	}
	placeOf := func(f toolscache.TransformFunc) (p place) {
		code := reflect.ValueOf(f).Pointer()
		p.file, p.line = goruntime.FuncForPC(code).FileLine(code)
		return p
	}
	return transform != nil && placeOf(transform) == placeOf(cache.TransformStripManagedFields())
}

// stockName returns a name such as "predicate.and" for a type of controller-runtime, and "" for any other.
func stockName(t reflect.Type) string {
	pkg, isStock := strings.CutPrefix(t.PkgPath(), "sigs.k8s.io/controller-runtime/pkg/")
	if !isStock {
		return ""
	}
	name, _, _ := strings.Cut(t.Name(), "[")
	return pkg + "." + name
}

// onlyEnqueues is true of the handler behind a builder's For or Owns, unless it has a predicate of the user's.
func onlyEnqueues(h toolscache.ResourceEventHandler) bool {
	v := reflect.Indirect(reflect.ValueOf(h))
	if !v.CanAddr() || stockName(v.Type()) != "internal/source.EventHandler" {
		return false
	}
	inner := v.FieldByName("handler")
	if inner.Kind() != reflect.Interface || !runsOnlyStockCode(v.FieldByName("predicates")) {
		return false
	}
	funcs, isFuncs := reflect.NewAt(inner.Type(), inner.Addr().UnsafePointer()).Elem().Interface().(handler.Funcs)
	return isFuncs && enqueuesOwner(funcs) || runsOnlyStockCode(inner)
}

func runsOnlyStockCode(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Func:
		return v.IsNil()
	case reflect.Interface, reflect.Pointer:
		return runsOnlyStockCode(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			if !runsOnlyStockCode(v.Index(i)) {
				return false
			}
		}
		return true
	case reflect.Struct:
		for i := range v.NumField() {
			if !runsOnlyStockCode(v.Field(i)) {
				return false
			}
		}
		name := stockName(v.Type())
		return name == "handler.TypedEnqueueRequestForObject" || strings.HasPrefix(name, "predicate.")
	default:
		return false
	}
}

// A binding is how a method value of an interface begins in memory: its code, and the type of its receiver.
type binding struct{ code, receiver uintptr } //nolint:unused // receiver is read when two bindings are compared

// bindingsOf leaves out the receiver of any function but the method values that like has. Others may have none.
func bindingsOf(funcs, like handler.Funcs) (bindings [3]binding) {
	closures := func(f *handler.Funcs) [3]*binding {
		return [...]*binding{
			*(**binding)(unsafe.Pointer(&f.CreateFunc)), *(**binding)(unsafe.Pointer(&f.UpdateFunc)), *(**binding)(unsafe.Pointer(&f.DeleteFunc)),
		}
	}
	for i, closure := range closures(&funcs) {
		if known := closures(&like)[i]; closure != nil && known != nil && closure.code == known.code {
			bindings[i] = *closure
		}
	}
	return bindings
}

// ownerHandler is a sample of what Owns uses. It is nil unless its bindings tell it from another handler.
var ownerHandler = sync.OnceValue(func() *handler.Funcs {
	owner, _ := handler.EnqueueRequestForOwner(scheme.Scheme, nil, &corev1.Pod{}).(handler.Funcs)
	other, _ := handler.WithLowPriorityWhenUnchanged(handler.EventHandler(&handler.EnqueueRequestForObject{})).(handler.Funcs)
	if other.UpdateFunc == nil || bindingsOf(other, owner) == bindingsOf(owner, owner) {
		return nil
	}
	return &owner
})

// enqueuesOwner recognizes handler.EnqueueRequestForOwner, which hides its type behind method values.
func enqueuesOwner(funcs handler.Funcs) bool {
	owner := ownerHandler()
	return owner != nil && bindingsOf(funcs, *owner) == bindingsOf(*owner, *owner)
}
