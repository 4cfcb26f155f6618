package wire_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A custom is the whole type of a custom resource.
type custom[T any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata" protobuf:"bytes,1"`
	Spec              T `json:"spec" protobuf:"bytes,2"`
}

func (*custom[T]) DeepCopyObject() apiruntime.Object { panic("not used") }

// Unmarshal says that the type has a protobuf form.
func (*custom[T]) Unmarshal([]byte) error { panic("not used") }

func withSpec(value string) wire.Raw { return wire.Raw{Body: []byte(`{"spec":` + value + `}`)} }

// These keep the bytes that they are given. That is harmless with client-go, which has a buffer for each object.
type (
	keepsJSON struct{ Kept []byte }
	keepsText struct{ Kept []byte }
)

func (k *keepsJSON) UnmarshalJSON(data []byte) error { k.Kept = data; return nil }
func (k *keepsJSON) Unmarshal(data []byte) error     { k.Kept = data; return nil }
func (k *keepsText) UnmarshalText(data []byte) error { k.Kept = data; return nil }

func TestATypeThatKeepsItsInputOwnsIt(t *testing.T) {
	type node struct {
		Name keepsText `json:"nodeName"`
	}
	// The helper overwrites the input when it has been decoded.
	for how, kept := range map[string][]byte{
		"UnmarshalJSON":         decode(t, reflect.TypeFor[custom[keepsJSON]](), nil, withSpec(`"secret"`)).(*custom[keepsJSON]).Spec.Kept,
		"UnmarshalText":         decode(t, reflect.TypeFor[custom[keepsText]](), nil, withSpec(`"secret"`)).(*custom[keepsText]).Spec.Kept,
		"the standard parser":   decode(t, reflect.TypeFor[custom[[1]keepsJSON]](), nil, withSpec(`["secret"]`)).(*custom[[1]keepsJSON]).Spec[0].Kept,
		"Unmarshal of protobuf": decode(t, reflect.TypeFor[custom[keepsJSON]](), nil, inProtobuf(nested(2, []byte("secret")))).(*custom[keepsJSON]).Spec.Kept,
		"text in protobuf":      decode(t, reflect.TypeFor[spec[node]](), podType, inProtobuf(nested(2, nested(10, []byte("secret"))))).(*spec[node]).Spec.Name.Kept,
	} {
		if !bytes.Contains(kept, []byte("secret")) {
			t.Errorf("%s now has %q", how, kept)
		}
	}
}

func inProtobuf(body []byte) wire.Raw { return wire.Raw{Format: wire.Protobuf, Body: body} }

type (
	mapOfItself     map[string]mapOfItself
	listOfItself    []listOfItself
	pointerToItself *pointerToItself
	EmbedsItself    struct {
		*EmbedsItself
		Size int `json:"size"`
	}
)

// smallStack makes an endless recursion fail before it has taken all memory.
func smallStack(t *testing.T) {
	before := debug.SetMaxStack(64 << 20)
	t.Cleanup(func() { debug.SetMaxStack(before) })
}

func TestTypesThatContainThemselvesDecode(t *testing.T) {
	smallStack(t)
	for want, value := range map[reflect.Type]string{
		reflect.TypeFor[custom[mapOfItself]]():  `{"a":{"b":{}},"c":null}`,
		reflect.TypeFor[spec[mapOfItself]]():    `{"a":{"b":{}},"c":null}`,
		reflect.TypeFor[mapOfItself]():          `{"a":{"b":{}},"c":null}`,
		reflect.TypeFor[custom[listOfItself]](): `[[],[[]]]`,
		reflect.TypeFor[custom[EmbedsItself]](): `{"size":7}`,
	} {
		raw := withSpec(value)
		expectSame(t, want.String(), decode(t, want, nil, raw), parseJSON(t, want, raw.Body))
	}

	entry := func(key string, value []byte) []byte { return append(nested(1, []byte(key)), value...) }
	got := decode(t, reflect.TypeFor[custom[mapOfItself]](), nil, inProtobuf(nested(2, entry("a", nested(2, entry("b", nil))))))
	expectSame(t, "protobuf", got.(*custom[mapOfItself]).Spec, mapOfItself{"a": {"b": nil}})

	type size struct {
		Size int `json:"size"`
	}
	expectSame(t, "a part", decode(t, reflect.TypeFor[spec[size]](), reflect.TypeFor[custom[EmbedsItself]](), withSpec(`{"size":7}`)), &spec[size]{size{7}})
}

func TestMistakesInTypesThatContainThemselvesAreFoundPromptly(t *testing.T) {
	smallStack(t)
	for _, test := range []struct {
		want          reflect.Type
		only, message string
	}{
		{reflect.TypeFor[pointerToItself](), "", "points only to itself"},
		{reflect.TypeFor[custom[[]pointerToItself]](), "", "points only to itself"},
		{reflect.TypeFor[custom[listOfItself]](), "spec.a", "has no fields"},
		{reflect.TypeFor[custom[EmbedsItself]](), "spec.a", "its fields are size"},
		{reflect.TypeFor[custom[mapOfItself]](), "spec" + strings.Repeat(".a", 90) + "[0]", "is not a list"},
	} {
		if _, err := wire.NewPlan(test.want, nil, wire.Options{Only: test.only}); err == nil || !strings.Contains(err.Error(), test.message) {
			t.Errorf("%s: got %v, want %q", test.want, err, test.message)
		}
	}
}

// parsesAnything is the usual type for a field with no schema.
type parsesAnything struct{ Value any }

func (p *parsesAnything) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &p.Value) }

func repeated(element string, size int) string {
	return "[" + strings.Repeat(element+",", size/(len(element)+1)) + element + "]"
}

func TestEveryWayOfDecodingCountsAgainstTheLimit(t *testing.T) {
	const size, mostAllocated = 8 << 20, 512 << 20 // each input would take more than 300 MiB, and that without the garbage
	maps := repeated(`{"":{"":{"":{"":{}}}}}`, size)
	for want, value := range map[reflect.Type]string{
		reflect.TypeFor[unstructured.Unstructured]():           maps,
		reflect.TypeFor[custom[parsesAnything]]():              maps,
		reflect.TypeFor[custom[[]mapOfItself]]():               maps,
		reflect.TypeFor[custom[[]map[string]string]]():         repeated(`{"":""}`, size),
		reflect.TypeFor[custom[[1][]corev1.Container]]():       "[" + repeated(`0`, size) + "]",
		reflect.TypeFor[custom[[]struct{ *corev1.PodSpec }]](): repeated(`{"hostPID":true}`, size),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		message := decodeError(t, want, withSpec(value))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !strings.Contains(message, "limit of 128 MiB") || allocated > mostAllocated {
			t.Errorf("%s: %s, after %d MiB", want, message, allocated>>20)
		}
	}

	notice := wire.Raw{Body: []byte(`{"metadata":{"managedFields":` + repeated("{}", size) + "}}")}
	if _, _, err := wire.Bookmark(notice); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("a bookmark: %v", err)
	}
}

func TestTheCostliestObjectThatEtcdStoresIsWithinTheLimit(t *testing.T) {
	decode(t, reflect.TypeFor[unstructured.Unstructured](), nil, withSpec(repeated(`{"a":{"a":{"a":{"a":{}}}}}`, 3<<19)))
}

func TestAQuantityIsDecodedOrRefusedPromptly(t *testing.T) {
	type limit = custom[resource.Quantity]
	for text, accepted := range map[string]bool{
		"1e99999999": true, "1.5E+99999999": true, "1e-999": true, "7Ei": true,
		"1e-99999999": false, "1234567890123456789e99999999": false, "1e2147483648": false, strings.Repeat("7", 1<<20): false,
	} {
		for want, raw := range map[reflect.Type][]wire.Raw{
			reflect.TypeFor[limit]():                          {withSpec(`"` + text + `"`), inProtobuf(nested(2, nested(1, []byte(text))))},
			reflect.TypeFor[custom[[1]*resource.Quantity]]():  {withSpec(`["` + text + `"]`)},
			reflect.TypeFor[custom[resource.QuantityValue]](): {withSpec(`" ` + text + ` "`)},
		} {
			for _, raw := range raw {
				if accepted {
					decode(t, want, nil, raw)
				} else if got := decodeError(t, want, raw); !strings.HasPrefix(got, "spec: the quantity has too many digits") {
					t.Errorf("%.30s as %s: %s", text, want, got)
				}
			}
		}
	}
}

func TestAnErrorDoesNotRepeatALargeInput(t *testing.T) {
	if got := decodeError(t, reflect.TypeFor[custom[metav1.Time]](), withSpec(`"`+strings.Repeat("x", 1<<20)+`"`)); len(got) > 1000 {
		t.Errorf("the error has %d bytes", len(got))
	}
}

// A link is one level of a message that contains itself.
type link struct {
	Next *link  `json:"next" protobuf:"bytes,1"`
	Text string `json:"text" protobuf:"bytes,2"`
}

// BenchmarkGrowth decodes awkward objects of 150 KB, and of ten and a hundred times that. Time is
// linear in the input if the three have about the same speed.
func BenchmarkGrowth(b *testing.B) {
	keys := func(size int) string {
		var text strings.Builder
		for i := 0; text.Len() < size; i++ {
			fmt.Fprintf(&text, `"the-key-%d":"the value",`, i)
		}
		return "{" + text.String() + `"":""}`
	}
	deep := func(size int) string {
		levels := size / 1600
		return strings.Repeat(`{"text":"`+strings.Repeat("x", 1580)+`","next":`, levels) + "null" + strings.Repeat("}", levels)
	}
	deepBinary := func(size int) wire.Raw {
		var body []byte
		for range size / 1600 {
			body = append(nested(2, make([]byte, 1590)), nested(1, body)...)
		}
		return inProtobuf(nested(2, body))
	}
	asJSON := func(value func(int) string) func(int) wire.Raw {
		return func(size int) wire.Raw { return withSpec(value(size)) }
	}
	untyped := reflect.TypeFor[*unstructured.Unstructured]()
	for _, shape := range []struct {
		name   string
		want   reflect.Type
		object func(size int) wire.Raw
	}{
		{"deep-protobuf", reflect.TypeFor[*custom[link]](), deepBinary},
		{"deep-typed", reflect.TypeFor[*custom[link]](), asJSON(deep)},
		{"deep-unstructured", untyped, asJSON(deep)},
		{"keys-typed", reflect.TypeFor[*custom[map[string]string]](), asJSON(keys)},
		{"keys-unstructured", untyped, asJSON(keys)},
		{"keys-own-method", reflect.TypeFor[*custom[parsesAnything]](), asJSON(keys)},
		{"escapes", untyped, asJSON(func(size int) string { return `"` + strings.Repeat(`\\\"`, size/4) + `"` })},
		{"numbers", untyped, asJSON(func(size int) string { return repeated("12345.5", size) })},
		{"interleaved-lists", reflect.TypeFor[*corev1.Pod](), func(size int) wire.Raw {
			both := append(nested(3, []byte("a command")), nested(4, []byte("an argument"))...)
			return inProtobuf(nested(2, nested(2, bytes.Repeat(both, size/len(both)))))
		}},
	} {
		for _, size := range []int{150_000, 1_500_000, 15_000_000} {
			b.Run(fmt.Sprintf("shape=%s/bytes=%d", shape.name, size), func(b *testing.B) {
				raw := shape.object(size)
				b.SetBytes(int64(len(raw.Body)))
				for b.Loop() {
					plan, err := wire.NewPlan(shape.want, nil, wire.Options{})
					must.OK(b, err)
					raw.UID = "a"
					must.OK(b, plan.NewDecoder().Decode(raw, reflect.New(shape.want).Elem()))
				}
			})
		}
	}
}
