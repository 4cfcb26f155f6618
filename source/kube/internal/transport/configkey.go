package transport

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"unsafe"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// A configKey is equal for two configs only if they are identical.
type configKey [sha256.Size]byte

// keyOf walks every field, so that one which a later client-go adds counts too. It needs a
// config whose TLS files have been read, so that a renewed file gives a new key.
func keyOf(cfg *rest.Config) (configKey, error) {
	digest := sha256.New()
	err := writeValue(digest, reflect.ValueOf(cfg).Elem())
	return configKey(digest.Sum(nil)), err
}

// writeValue writes data by its content, and behaviour by its identity. v must be addressable.
func writeValue(w io.Writer, v reflect.Value) error {
	address := v.Addr().UnsafePointer()
	v = reflect.NewAt(v.Type(), address).Elem() // which may be read even if the field is not exported
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if err := writeValue(w, v.Field(i)); err != nil {
				return err
			}
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		fmt.Fprintln(w, v.Len())
		for i := range v.Len() {
			if err := writeValue(w, v.Index(i)); err != nil {
				return err
			}
		}
	case kind == reflect.Pointer && !v.IsNil():
		fmt.Fprint(w, "&")
		return writeValue(w, v.Elem())
	case kind == reflect.Func:
		// This is the closure, which its copies share. reflect gives only the code, which is the same for dialers to different clusters.
		fmt.Fprintln(w, *(*unsafe.Pointer)(address))
	case kind == reflect.Interface && v.Type() != reflect.TypeFor[runtime.Object]():
		fmt.Fprintln(w, *(*[2]unsafe.Pointer)(address)) // the type and the value
	default:
		return json.NewEncoder(w).Encode(content(v.Interface()))
	}
	return nil
}

// content returns the bytes of an exec plugin's settings, which need not be JSON.
func content(value any) any {
	if unknown, ok := value.(*runtime.Unknown); ok && unknown != nil {
		return []any{unknown.TypeMeta, unknown.Raw, unknown.ContentType, unknown.ContentEncoding}
	}
	return value
}
