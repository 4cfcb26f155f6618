package checkpoint

import (
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

func typeName[T any]() string { return reflect.TypeFor[T]().String() }

// sameTypeName ignores the fields of an anonymous struct, which are part of its name. The shape covers them.
func sameTypeName(a, b string) bool {
	a, _, aAnonymous := strings.Cut(a, "struct {")
	b, _, bAnonymous := strings.Cut(b, "struct {")
	return a == b && aAnonymous == bAnonymous
}

// shapeOf is a digest of T's fields. When a program or its API types gain one, the
// saved states lack it, so the view is kept but has to be listed again.
//
// Without exact, the digest is the one that older files have. It misses some changes of a field's type.
func shapeOf[T any](exact bool) string {
	var text strings.Builder
	seen := map[reflect.Type]int{}
	var walk func(reflect.Type)
	walk = func(t reflect.Type) {
		fmt.Fprintf(&text, "%s;", t.Kind())
		switch {
		case exact && seen[t] != 0:
			fmt.Fprintf(&text, "#%d;", seen[t])
		case exact && codesItself(t):
			fmt.Fprintf(&text, "%s;", t)
		}
		if seen[t] != 0 {
			return
		}
		seen[t] = len(seen) + 1
		if exact {
			defer text.WriteString("end;")
			if t.Kind() == reflect.Map {
				walk(t.Key())
			}
		}
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			walk(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				if field.IsExported() || field.Anonymous {
					fmt.Fprintf(&text, "%s %s ", field.Name, field.Tag.Get("json"))
					walk(field.Type)
				}
			}
		default:
		}
	}
	walk(reflect.TypeFor[T]())
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text.String())))
}

// checkStorable refuses a type of which JSON would drop a part. Its saved view would
// be wrong, and nothing else would tell.
func checkStorable[T any]() error {
	if path := lostPart(reflect.TypeFor[T](), typeName[T](), map[reflect.Type]bool{}); path != "" {
		return fmt.Errorf("states are stored as JSON, which cannot hold %s", path)
	}
	return nil
}

func lostPart(t reflect.Type, path string, seen map[reflect.Type]bool) string {
	if seen[t] || codesItself(t) {
		return ""
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return lostPart(t.Elem(), path, seen)
	case reflect.Struct:
		for field := range t.Fields() {
			embedded := field.Anonymous && field.Type.Kind() == reflect.Struct
			if !field.IsExported() && !embedded || field.Tag.Get("json") == "-" {
				return path + "." + field.Name
			}
			if lost := lostPart(field.Type, path+"."+field.Name, seen); lost != "" {
				return lost
			}
		}
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return path
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return path
	default:
	}
	return ""
}

func codesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) && p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
