// Package equal compares states by value.
//
// reflect.DeepEqual will not do: it tells JSON's empty list from protobuf's nil
// one, and two equal quantities apart once one has been printed. Here nil equals
// empty, NaN equals NaN, and a type's own Equal method wins at any depth.
package equal

import (
	"math"
	"net/netip"
	"reflect"
	"time"
)

// For returns the comparison for T. It is for one goroutine at a time, because
// it reuses its scratch space in order not to allocate.
func For[T any]() func(a, b T) bool {
	var left, right, zero T
	if own, ok := any(&left).(interface{ Equal(T) bool }); ok {
		return func(a, b T) bool {
			left = a
			same := own.Equal(b)
			left = zero
			return same
		}
	}
	c := &comparer{funcs: map[reflect.Type]*compareFunc{}}
	compare := c.funcFor(reflect.TypeFor[T]())
	leftValue, rightValue := reflect.ValueOf(&left).Elem(), reflect.ValueOf(&right).Elem()
	return func(a, b T) bool {
		left, right = a, b
		same := (*compare)(leftValue, rightValue)
		left, right, c.entered = zero, zero, nil
		return same
	}
}

// Or returns custom if there is one, and else For[T]().
func Or[T any](custom func(a, b T) bool) func(a, b T) bool {
	if custom != nil {
		return custom
	}
	return For[T]()
}

type compareFunc func(a, b reflect.Value) bool

type comparer struct {
	funcs   map[reflect.Type]*compareFunc
	depth   int
	entered map[visit]bool
}

type visit struct {
	a, b uintptr
	typ  reflect.Type
}

// cycleDepth is deeper than any API object, so those never pay for cycle detection.
const cycleDepth = 200

// funcFor returns a pointer so that a recursive type can refer to its own function.
func (c *comparer) funcFor(t reflect.Type) *compareFunc {
	f, ok := c.funcs[t]
	if !ok {
		f = new(compareFunc)
		c.funcs[t] = f
		*f = c.build(t)
	}
	return f
}

func (c *comparer) build(t reflect.Type) compareFunc {
	if t == reflect.TypeFor[netip.Addr]() {
		return reflect.Value.Equal
	}
	if own := ownEqual(t); own != nil {
		return own
	}
	switch t.Kind() {
	case reflect.Struct:
		return c.structs(t)
	case reflect.Pointer:
		return c.pointers(t)
	case reflect.Slice, reflect.Array:
		return c.lists(t)
	case reflect.Map:
		return c.maps(t)
	case reflect.Interface:
		return c.interfaces
	case reflect.Float32, reflect.Float64:
		return func(a, b reflect.Value) bool {
			return a.Float() == b.Float() || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
		}
	case reflect.Func:
		return func(a, b reflect.Value) bool { return a.Pointer() == b.Pointer() }
	default:
		return reflect.Value.Equal
	}
}

// ownEqual finds Equal(T) bool or Equal(*T) bool, on T or *T.
func ownEqual(t reflect.Type) compareFunc {
	if t == reflect.TypeFor[time.Time]() {
		return func(a, b reflect.Value) bool {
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
	return func(a, b reflect.Value) bool {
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

func (c *comparer) structs(t reflect.Type) compareFunc {
	fields := make([]*compareFunc, t.NumField())
	private := false
	for i := range fields {
		fields[i] = c.funcFor(t.Field(i).Type)
		private = private || !t.Field(i).IsExported()
	}
	return func(a, b reflect.Value) bool {
		if private {
			a, b = address(a).Elem(), address(b).Elem()
		}
		for i, compare := range fields {
			x, y := a.Field(i), b.Field(i)
			if private {
				// Taking the address afresh lifts reflect's ban on passing unexported fields on.
				x, y = address(x).Elem(), address(y).Elem()
			}
			if !(*compare)(x, y) {
				return false
			}
		}
		return true
	}
}

func (c *comparer) pointers(t reflect.Type) compareFunc {
	elem := c.funcFor(t.Elem())
	contents := func(a, b reflect.Value) bool { return (*elem)(a.Elem(), b.Elem()) }
	return func(a, b reflect.Value) bool {
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return c.follow(a, b, contents)
	}
}

func (c *comparer) lists(t reflect.Type) compareFunc {
	elem := c.funcFor(t.Elem())
	contents := func(a, b reflect.Value) bool {
		for i := range a.Len() {
			if !(*elem)(a.Index(i), b.Index(i)) {
				return false
			}
		}
		return true
	}
	if t.Kind() == reflect.Array {
		return contents
	}
	if t.Elem() == reflect.TypeFor[byte]() {
		return func(a, b reflect.Value) bool { return string(a.Bytes()) == string(b.Bytes()) }
	}
	return func(a, b reflect.Value) bool { return a.Len() == b.Len() && c.follow(a, b, contents) }
}

func (c *comparer) maps(t reflect.Type) compareFunc {
	elem := c.funcFor(t.Elem())
	contents := func(a, b reflect.Value) bool {
		for entries := a.MapRange(); entries.Next(); {
			other := b.MapIndex(entries.Key())
			if !other.IsValid() || !(*elem)(entries.Value(), other) {
				return false
			}
		}
		return true
	}
	return func(a, b reflect.Value) bool { return a.Len() == b.Len() && c.follow(a, b, contents) }
}

func (c *comparer) interfaces(a, b reflect.Value) bool {
	if a.IsNil() || b.IsNil() {
		return a.IsNil() == b.IsNil()
	}
	a, b = a.Elem(), b.Elem()
	return a.Type() == b.Type() && (*c.funcFor(a.Type()))(a, b)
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
	same := contents(a, b)
	c.depth--
	return same
}
