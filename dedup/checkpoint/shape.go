package checkpoint

import (
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync"
)

func typeName[T any]() string { return reflect.TypeFor[T]().String() }

// sameTypeName ignores the fields of an anonymous struct, which are part of its name. The layout covers them.
func sameTypeName(a, b string) bool {
	a, _, aAnonymous := strings.Cut(a, "struct {")
	b, _, bAnonymous := strings.Cut(b, "struct {")
	return a == b && aAnonymous == bAnonymous
}

// layoutOf is a digest of T's fields. When a program or its API types gain one, the saved states lack it, so the source has to list.
func layoutOf[T any]() string {
	t := reflect.TypeFor[T]()
	layout, known := layouts.Load(t)
	if !known {
		sum := sha256.New()
		writeLayout(sum, t, map[reflect.Type]int{})
		layout = fmt.Sprintf("%.8x", sum.Sum(nil))
		layouts.Store(t, layout)
	}
	return layout.(string)
}

// layouts spares each input of a large merge the walk through an API type.
var layouts sync.Map

func writeLayout(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if seen[t] != 0 {
		fmt.Fprintf(w, "#%d;", seen[t])
		return
	}
	seen[t] = len(seen) + 1
	fmt.Fprintf(w, "%s(", t.Kind())
	if encodesItself(t) {
		fmt.Fprintf(w, "%s;", t)
	}
	switch t.Kind() {
	case reflect.Map:
		writeLayout(w, t.Key(), seen)
		fallthrough
	case reflect.Pointer, reflect.Slice, reflect.Array:
		writeLayout(w, t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() || field.Anonymous {
				fmt.Fprintf(w, "%s %s ", field.Name, field.Tag.Get("json"))
				writeLayout(w, field.Type, seen)
			}
		}
	default:
	}
	fmt.Fprint(w, ")")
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
	if seen[t] || encodesItself(t) {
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

func encodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) && p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
