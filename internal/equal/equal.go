// Package equal compares states by value.
//
// reflect.DeepEqual will not do: it tells JSON's empty list from protobuf's nil
// one, and two equal quantities apart once one has been printed. Here nil equals
// empty, NaN equals NaN, and a type's own Equal method wins at any depth. Two functions
// are equal only if both are nil, because nothing shows what a closure has captured.
package equal

import (
	"maps"
	"math"
	"net/netip"
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// For returns the comparison for T. It is for one goroutine at a time, because
// it reuses its scratch space in order not to allocate.
func For[T any]() func(a, b T) bool { return comparing[T](new(comparer)) }

// Alike is [For], but takes any two functions that are not nil for equal. It is for checking
// two results that were made from the same state, where each has closures of its own.
func Alike[T any]() func(a, b T) bool { return comparing[T](&comparer{anyFunc: true}) }

func comparing[T any](c *comparer) func(a, b T) bool {
	var left, right, zero T
	if own, ok := any(&left).(interface{ Equal(T) bool }); ok && !isQuantity(reflect.TypeFor[T]()) {
		return func(a, b T) bool {
			left = a
			same := own.Equal(b)
			left = zero
			return same
		}
	}
	compare := funcFor(reflect.TypeFor[T]())
	leftValue, rightValue := reflect.ValueOf(&left).Elem(), reflect.ValueOf(&right).Elem()
	return func(a, b T) bool {
		left, right = a, b
		same := compare(c, leftValue, rightValue)
		left, right, c.entered = zero, zero, nil
		return same
	}
}

type compareFunc func(c *comparer, a, b reflect.Value) bool

// A comparer is the state of one comparison.
type comparer struct {
	anyFunc bool // see Alike
	depth   int
	entered map[visit]bool
}

type visit struct {
	a, b uintptr
	typ  reflect.Type
}

// cycleDepth is deeper than any API object, so those never pay for cycle detection.
const cycleDepth = 200

// Each type is compiled once, since a program may run thousands of streams of it.
var (
	compiling sync.Mutex
	funcs     = map[reflect.Type]*compareFunc{} // guarded by compiling
	complete  sync.Map                          // those of funcs that are ready to be called
)

func funcFor(t reflect.Type) compareFunc {
	if f, ok := complete.Load(t); ok {
		return f.(compareFunc)
	}
	compiling.Lock()
	defer compiling.Unlock()
	f := *compile(t)
	complete.Store(t, f)
	return f
}

// compile returns a pointer so that a recursive type can refer to its own function.
func compile(t reflect.Type) *compareFunc {
	f, ok := funcs[t]
	if !ok {
		f = new(compareFunc)
		funcs[t] = f
		*f = build(t)
	}
	return f
}

func identical(_ *comparer, a, b reflect.Value) bool { return a.Equal(b) }

// identicalAs is identical, without the cost of visiting each field by reflection.
func identicalAs[T comparable](_ *comparer, a, b reflect.Value) bool {
	if !a.CanAddr() || !b.CanAddr() {
		return a.Equal(b)
	}
	return *(*T)(unsafe.Pointer(a.UnsafeAddr())) == *(*T)(unsafe.Pointer(b.UnsafeAddr()))
}

func build(t reflect.Type) compareFunc {
	switch t {
	case reflect.TypeFor[netip.Addr]():
		return identicalAs[netip.Addr]
	case reflect.TypeFor[netip.AddrPort]():
		return identicalAs[netip.AddrPort]
	}
	if isQuantity(t) {
		return quantities
	}
	if own := ownEqual(t); own != nil {
		return own
	}
	switch t.Kind() {
	case reflect.Struct:
		return structs(t)
	case reflect.Pointer:
		return pointersTo(t)
	case reflect.Slice, reflect.Array:
		return listsOf(t)
	case reflect.Map:
		return mapsOf(t)
	case reflect.Interface:
		return (*comparer).interfaces
	case reflect.String:
		return func(_ *comparer, a, b reflect.Value) bool { return a.String() == b.String() }
	case reflect.Bool:
		return func(_ *comparer, a, b reflect.Value) bool { return a.Bool() == b.Bool() }
	case reflect.Float32, reflect.Float64:
		return func(_ *comparer, a, b reflect.Value) bool {
			return a.Float() == b.Float() || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
		}
	case reflect.Func:
		return func(c *comparer, a, b reflect.Value) bool { return a.IsNil() == b.IsNil() && (a.IsNil() || c.anyFunc) }
	default:
		return identical
	}
}

// ownEqual finds Equal(T) bool or Equal(*T) bool, on T or *T.
func ownEqual(t reflect.Type) compareFunc {
	if t == reflect.TypeFor[time.Time]() {
		return func(_ *comparer, a, b reflect.Value) bool {
			return (*time.Time)(address(a).UnsafePointer()).Equal(*(*time.Time)(address(b).UnsafePointer()))
		}
	}
	pointer := reflect.PointerTo(t)
	method, ok := pointer.MethodByName("Equal")
	if !ok || method.Type.NumIn() != 2 || method.Type.NumOut() != 1 || method.Type.Out(0).Kind() != reflect.Bool {
		return nil
	}
	argument := method.Type.In(1)
	if argument != t && argument != pointer {
		return nil
	}
	return func(_ *comparer, a, b reflect.Value) bool {
		other := address(b)
		if argument == t {
			other = other.Elem()
		}
		return method.Func.Call([]reflect.Value{address(a), other})[0].Bool()
	}
}

// address returns a pointer to v, or to a copy, that may be used in calls.
func address(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return reflect.NewAt(v.Type(), v.Addr().UnsafePointer())
	}
	clone := reflect.New(v.Type())
	clone.Elem().Set(v)
	return clone
}

func structs(t reflect.Type) compareFunc {
	fields := make([]*compareFunc, t.NumField())
	private := false
	for i := range fields {
		fields[i] = compile(t.Field(i).Type)
		private = private || !t.Field(i).IsExported()
	}
	return func(c *comparer, a, b reflect.Value) bool {
		if private {
			a, b = address(a).Elem(), address(b).Elem()
		}
		for i, compare := range fields {
			x, y := a.Field(i), b.Field(i)
			if private {
				// Taking the address afresh lifts reflect's ban on passing unexported fields on.
				x, y = address(x).Elem(), address(y).Elem()
			}
			if !(*compare)(c, x, y) {
				return false
			}
		}
		return true
	}
}

func pointersTo(t reflect.Type) compareFunc {
	elem := compile(t.Elem())
	contents := func(c *comparer, a, b reflect.Value) bool { return (*elem)(c, a.Elem(), b.Elem()) }
	return func(c *comparer, a, b reflect.Value) bool {
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return c.follow(a, b, contents)
	}
}

func listsOf(t reflect.Type) compareFunc {
	elem := compile(t.Elem())
	contents := func(c *comparer, a, b reflect.Value) bool {
		for i := range a.Len() {
			if !(*elem)(c, a.Index(i), b.Index(i)) {
				return false
			}
		}
		return true
	}
	if t.Kind() == reflect.Array {
		return contents
	}
	if t.Elem() == reflect.TypeFor[byte]() {
		return func(_ *comparer, a, b reflect.Value) bool { return string(a.Bytes()) == string(b.Bytes()) }
	}
	return func(c *comparer, a, b reflect.Value) bool {
		return a.Len() == b.Len() && (a.Len() == 0 || c.follow(a, b, contents))
	}
}

func mapsOf(t reflect.Type) compareFunc {
	elem := compile(t.Elem())
	contents := func(c *comparer, a, b reflect.Value) bool {
		for entries := a.MapRange(); entries.Next(); {
			other := b.MapIndex(entries.Key())
			if !other.IsValid() || !(*elem)(c, entries.Value(), other) {
				return false
			}
		}
		return true
	}
	switch t { // labels and unstructured objects are too common for the cost of reflection
	case reflect.TypeFor[map[string]string]():
		contents = func(_ *comparer, a, b reflect.Value) bool {
			return maps.Equal(a.Interface().(map[string]string), b.Interface().(map[string]string))
		}
	case reflect.TypeFor[map[string]any]():
		contents = func(c *comparer, a, b reflect.Value) bool {
			return maps.EqualFunc(a.Interface().(map[string]any), b.Interface().(map[string]any), c.values)
		}
	}
	return func(c *comparer, a, b reflect.Value) bool { return a.Len() == b.Len() && c.follow(a, b, contents) }
}

func (c *comparer) values(a, b any) bool {
	switch a.(type) {
	case nil, string, bool, int64:
		return a == b
	}
	t := reflect.TypeOf(a)
	return t == reflect.TypeOf(b) && funcFor(t)(c, reflect.ValueOf(a), reflect.ValueOf(b))
}

func (c *comparer) interfaces(a, b reflect.Value) bool {
	return c.values(a.Interface(), b.Interface())
}

// follow compares what two references lead to. A pair met again is part of a
// cycle, and any difference will be found by the comparison already under way.
func (c *comparer) follow(a, b reflect.Value, contents compareFunc) bool {
	if a.Pointer() == b.Pointer() {
		return true
	}
	if c.depth > cycleDepth {
		pair := visit{a.Pointer(), b.Pointer(), a.Type()}
		if c.entered[pair] {
			return true
		}
		if c.entered == nil {
			c.entered = map[visit]bool{}
		}
		c.entered[pair] = true
	}
	c.depth++
	same := contents(c, a, b)
	c.depth--
	return same
}
