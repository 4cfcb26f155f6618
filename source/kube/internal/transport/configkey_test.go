package transport

import (
	"net/http"
	"reflect"
	goruntime "runtime"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

type (
	persister struct {
		rest.AuthProviderConfigPersister
	}
	warner struct {
		rest.WarningHandler
		rest.WarningHandlerWithContext
	}
)

// implementation returns a new value for an interface. The variant tells two of them apart.
func implementation(t *testing.T, of reflect.Type, variant string) reflect.Value {
	for _, candidate := range []any{
		&runtime.Unknown{Raw: []byte(variant)}, &http.Transport{}, &persister{}, &warner{},
		flowcontrol.NewTokenBucketRateLimiter(1, 1), serializer.NewCodecFactory(runtime.NewScheme()),
	} {
		if value := reflect.ValueOf(candidate); value.Type().Implements(of) {
			return value
		}
	}
	t.Fatalf("this test has no implementation of %s", of)
	return reflect.Value{}
}

// vary gives v a value that depends on the variant, which is "a" or "b".
func vary(t *testing.T, v reflect.Value, variant string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(variant)
	case reflect.Bool:
		v.SetBool(variant == "a")
	case reflect.Func:
		v.Set(reflect.MakeFunc(v.Type(), nil)) // the same code each time, in another closure
	case reflect.Interface:
		v.Set(implementation(t, v.Type(), variant))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		vary(t, v.Index(0), variant)
	case reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		vary(t, value, variant)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("key"), value)
	case reflect.Struct:
		vary(t, v.Field(v.NumField()-1), variant)
	default:
		v.Set(reflect.ValueOf(variant[0]).Convert(v.Type()))
	}
}

// eachField calls visit with every exported field below v that is not a struct itself, and fills the pointers on the way.
func eachField(v reflect.Value, path string, visit func(path string, field reflect.Value)) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct {
		visit(path, v)
		return
	}
	for field, value := range v.Fields() {
		if field.IsExported() {
			eachField(value, path+"."+field.Name, visit)
		}
	}
}

func TestConfigsThatDifferInAnyOneFieldShareNothing(t *testing.T) {
	var cfg rest.Config
	key := func(cfg rest.Config) configKey {
		key, err := keyOf(&cfg)
		if err != nil {
			t.Fatal(err)
		}
		return key
	}
	fields := 0
	eachField(reflect.ValueOf(&cfg).Elem(), "Config", func(path string, field reflect.Value) {
		fields++
		vary(t, field, "a")
		a := key(cfg)
		if a != key(*rest.CopyConfig(&cfg)) {
			t.Errorf("with %s set, a config and its copy are taken to differ", path)
		}
		kept := field.Interface()
		if vary(t, field, "b"); a == key(cfg) {
			t.Errorf("configs that differ in %s are taken to be the same", path)
		}
		goruntime.KeepAlive(kept) // so that the second value cannot get the address of the first
	})
	if fields < 45 {
		t.Errorf("only %d fields were tried", fields)
	}
}
