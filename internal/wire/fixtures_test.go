package wire_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apidiscoveryv2beta1 "k8s.io/api/apidiscovery/v2beta1"
	imagepolicyv1alpha1 "k8s.io/api/imagepolicy/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/internal/equal"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A fixture is one of k8s.io/api's objects with every field set.
type fixture struct {
	name           string
	api            reflect.Type
	protobuf, json wire.Raw
	generated      runtime.Object // what the generated Unmarshal makes of the protobuf
}

func fixtures(t testing.TB) []fixture {
	t.Helper()
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientscheme.AddToScheme, admissionv1.AddToScheme, admissionv1beta1.AddToScheme,
		apidiscoveryv2.AddToScheme, apidiscoveryv2beta1.AddToScheme, imagepolicyv1alpha1.AddToScheme)
	must.OK(t, builder.AddToScheme(scheme))
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	must.OK(t, err)
	paths, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "testdata", "HEAD", "*.pb"))
	must.OK(t, err)
	if len(paths) < 180 { // v0.34 has 182
		t.Fatalf("found only %d fixtures", len(paths))
	}

	var all []fixture
	for _, path := range paths {
		f := fixture{name: strings.TrimSuffix(filepath.Base(path), ".pb")}
		binary, err := os.ReadFile(path)
		must.OK(t, err)
		f.protobuf, err = wire.Unwrap(binary, wire.Protobuf)
		must.OK(t, err)
		text, err := os.ReadFile(strings.TrimSuffix(path, ".pb") + ".json")
		must.OK(t, err)
		var compact bytes.Buffer // raw fields keep their white space, and the protobuf has none
		must.OK(t, json.Compact(&compact, text))
		f.json = wire.Raw{Body: compact.Bytes()}

		kind := schema.FromAPIVersionAndKind(string(f.protobuf.APIVersion), string(f.protobuf.Kind))
		if f.generated = new(metav1.WatchEvent); !kind.Empty() { // the one fixture without a kind
			f.generated, err = scheme.New(kind)
			must.OK(t, err)
		}
		must.OK(t, f.generated.(interface{ Unmarshal([]byte) error }).Unmarshal(f.protobuf.Body))
		f.generated.GetObjectKind().SetGroupVersionKind(kind)
		f.api = reflect.TypeOf(f.generated).Elem()
		all = append(all, f)
	}
	return all
}

func decode(t testing.TB, want, api reflect.Type, object wire.Raw) any {
	t.Helper()
	plan, err := wire.NewPlan(want, api, wire.Options{})
	must.OK(t, err)
	// A copy that is overwritten afterwards shows any value that aliases its input.
	object.Body = bytes.Clone(object.Body)
	defer clear(object.Body)
	into := reflect.New(want)
	must.OK(t, plan.NewDecoder().Decode(object, into.Elem()))
	return into.Interface()
}

func parseJSON(t testing.TB, want reflect.Type, text []byte) any {
	t.Helper()
	into := reflect.New(want).Interface()
	must.OK(t, kjson.UnmarshalCaseSensitivePreserveInts(text, into))
	return into
}

func expectSame(t testing.TB, what string, got, want any) {
	t.Helper()
	if !equal.For[any]()(got, want) {
		gotText, _ := json.Marshal(got)
		wantText, _ := json.Marshal(want)
		t.Fatalf("%s:\n got %s\nwant %s", what, gotText, wantText)
	}
}

func TestWholeObjectsDecodeAsTheGeneratedCodeDoes(t *testing.T) {
	for _, f := range fixtures(t) {
		t.Run(f.name, func(t *testing.T) {
			if got := decode(t, f.api, nil, f.protobuf); !reflect.DeepEqual(got, f.generated) {
				t.Errorf("from protobuf:\n got %v\nwant %v", got, f.generated)
			}
			expectSame(t, "from JSON", decode(t, f.api, nil, f.json), f.generated)
		})
	}
}

func TestRandomSubsetsOfFieldsDecodeAlikeFromBothFormats(t *testing.T) {
	for i, f := range fixtures(t) {
		if testing.Short() && i%4 > 0 {
			continue
		}
		t.Run(f.name, func(t *testing.T) {
			viaGenerated, err := json.Marshal(f.generated)
			must.OK(t, err)
			for seed, share := range []float64{0.2, 0.4, 0.6, 0.8, 1} {
				want := subset(rand.New(rand.NewPCG(uint64(i), uint64(seed))), f.api, share, 0)
				fromProtobuf := decode(t, want, f.api, f.protobuf)
				expected := parseJSON(t, want, f.json.Body)
				expectSame(t, "protobuf against the generated code", fromProtobuf, parseJSON(t, want, viaGenerated))
				expectSame(t, "protobuf against JSON", fromProtobuf, expected)
				expectSame(t, "JSON against the standard parser", decode(t, want, f.api, f.json), expected)
			}
		})
	}
}

// subset builds a type as a user would declare it, with about that share of the fields at each level.
func subset(random *rand.Rand, api reflect.Type, share float64, depth int) reflect.Type {
	if reflect.PointerTo(api).Implements(reflect.TypeFor[json.Unmarshaler]()) || depth > 20 {
		return api
	}
	inner := func() reflect.Type { return subset(random, api.Elem(), share, depth+1) }
	switch api.Kind() {
	case reflect.Pointer:
		if random.IntN(4) == 0 && api.Elem().Kind() != reflect.Bool { // some may not be read as a plain bool
			return inner()
		}
		return reflect.PointerTo(inner())
	case reflect.Slice:
		return reflect.SliceOf(inner())
	case reflect.Map:
		return reflect.MapOf(reflect.TypeFor[string](), inner())
	case reflect.String:
		return reflect.TypeFor[string]()
	case reflect.Int32:
		return []reflect.Type{reflect.TypeFor[int32](), reflect.TypeFor[int64]()}[random.IntN(2)]
	case reflect.Struct:
		var fields []reflect.StructField
		for _, field := range flatten(api) {
			if random.Float64() < share {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				fields = append(fields, reflect.StructField{
					Name: fmt.Sprint("F", len(fields)),
					Type: subset(random, field.Type, share, depth+1),
					Tag:  reflect.StructTag(fmt.Sprintf("json:%q", name)),
				})
			}
		}
		random.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
		return reflect.StructOf(fields)
	default:
		return api
	}
}

func flatten(t reflect.Type) []reflect.StructField {
	var fields []reflect.StructField
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case field.Anonymous && name == "":
			fields = append(fields, flatten(field.Type)...)
		case name != "" && name != "-":
			fields = append(fields, field)
		}
	}
	return fields
}

func TestEveryKindWithMetadataIsIdentifiedInBothFormats(t *testing.T) {
	for _, f := range fixtures(t) {
		object, ok := f.generated.(metav1.Object)
		if !ok {
			continue
		}
		plan, err := wire.NewPlan(f.api, nil, wire.Options{OmitManagedFields: true})
		must.OK(t, err)
		if !plan.ReadsProtobuf() {
			t.Errorf("%s would be read as JSON", f.name)
		}
		want := wire.Identity{Namespace: object.GetNamespace(), Name: object.GetName(), UID: string(object.GetUID()), Version: object.GetResourceVersion()}
		for _, raw := range []wire.Raw{f.protobuf, f.json} {
			if got, err := plan.NewDecoder().Identify(raw); got != want || err != nil {
				t.Errorf("%s: got %v, %v; want %v", f.name, got, err, want)
			}
			into := reflect.New(f.api)
			must.OK(t, plan.NewDecoder().Decode(raw, into.Elem()))
			if got := into.Interface().(metav1.Object); len(got.GetManagedFields()) > 0 || len(got.GetLabels()) == 0 {
				t.Errorf("%s: omitting managed fields left %v and the labels %v", f.name, got.GetManagedFields(), got.GetLabels())
			}
		}
	}
}
