package compact_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/kubestream/kubestream/contrib/ctrlcache/internal/compact"
	"github.com/kubestream/kubestream/test/rig/must"
)

// checkRoundTrip demands an identical value: nil and empty stay apart.
func checkRoundTrip(t *testing.T, pointer any) {
	t.Helper()
	layout := compact.LayoutOf(reflect.TypeOf(pointer).Elem())
	data, _, err := layout.Append(nil, pointer)
	if err != nil {
		t.Fatalf("%T: %v", pointer, err)
	}
	fromString, fromBuffer := layout.Read(string(data)), layout.ReadBuffer(data)
	clear(data)
	for _, got := range []any{fromString, fromBuffer} {
		if !reflect.DeepEqual(got, pointer) {
			t.Fatalf("got  %#v\nwant %#v", got, pointer)
		}
	}
}

func fill(filler *randfill.Filler, pointer any) {
	filler.NilChance(0.3).NumElements(0, 2).MaxDepth(14).Funcs(
		func(raw *runtime.RawExtension, c randfill.Continue) { c.Fill(&raw.Raw) },
		func(*runtime.Object, randfill.Continue) {},
		func(q *resource.Quantity, c randfill.Continue) {
			*q = resource.MustParse([]string{"0", "100m", "1.5Gi", "-3e40", "123456789012345678901234567890"}[c.Intn(5)])
		},
	).Fill(pointer)
}

func TestEveryBuiltInTypeComesBackIdentical(t *testing.T) {
	for _, typ := range scheme.Scheme.AllKnownTypes() {
		for seed := range int64(3) {
			pointer := reflect.New(typ).Interface()
			fill(randfill.NewWithSeed(seed), pointer)
			checkRoundTrip(t, pointer)
		}
	}
}

// interned has the form of a FieldsV1 that is interned.
type interned struct{ handle unique.Handle[string] }

func (i *interned) Marshal() ([]byte, error) { return []byte(i.handle.Value()), nil }
func (i *interned) Unmarshal(data []byte) error {
	i.handle = unique.Make(string(data))
	return nil
}

// custom has what the types of custom resources have, and built-in ones lack.
type custom struct {
	Small  int8
	Medium uint16
	Ratio  float64
	ByName map[corev1.ResourceName]*custom
	Lists  map[string][]string
	Matrix [][]int32
	Twice  **string
	Empty  []struct{}
	Raw    json.RawMessage
	When   *metav1.MicroTime
}

type odd struct {
	Value  any
	Fields interned
	Time   time.Time
	Next   *odd
	ByID   map[int]string
	Object runtime.Object
	lock   sync.Mutex
	hidden string
}

func TestOddValuesComeBackIdentical(t *testing.T) {
	checkRoundTrip(t, &odd{})
	checkRoundTrip(t, &odd{
		Value: []any{nil, true, false, int64(-1), 0.5, "", map[string]any{}}, Fields: interned{unique.Make("f:spec")},
		Time: time.Date(1900, 1, 2, 3, 4, 5, 6, time.UTC), Next: &odd{Time: time.Time{}.Local()},
	})
}

func TestWhatCannotBeCopiedFaithfullyIsRefused(t *testing.T) {
	cycle, locked := &odd{}, &odd{}
	cycle.Next = cycle
	locked.lock.Lock()
	jsonCycle := map[string]any{}
	jsonCycle["a"], jsonCycle["b"] = jsonCycle, jsonCycle
	for name, value := range map[string]any{
		"a private field": &odd{hidden: "x"}, "a lock": locked, "a cycle": cycle, "a cycle in JSON": &odd{Value: jsonCycle},
		"no JSON": &odd{Value: 1}, "a nil list in JSON": &odd{Value: []any(nil)}, "a monotonic time": &odd{Time: time.Now()},
		"another zone": &odd{Time: time.Unix(1, 0).In(time.FixedZone("", 60))}, "a map by number": &odd{ByID: map[int]string{}},
		"an interface": &odd{Object: &corev1.Pod{}}, "a huge string": &odd{Value: strings.Repeat("x", 1<<20)},
		"another type": &custom{}, "nil": (*odd)(nil),
	} {
		if _, _, err := compact.LayoutOf(reflect.TypeFor[odd]()).Append(nil, value); !errors.Is(err, compact.ErrUnsupported) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCopiesShareNothingThatCanBeEdited(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{"a"}}, Data: map[string][]byte{"a": []byte("first"), "b": []byte("second")}}
	layout := compact.LayoutOf(reflect.TypeFor[corev1.Secret]())
	written, _, err := layout.Append(nil, secret)
	must.OK(t, err)
	data := string(written)
	edited := layout.Read(data).(*corev1.Secret)
	edited.Finalizers[0], edited.Data["a"][0] = "edited", 'X'
	edited.Data["a"] = append(edited.Data["a"], "overflow"...)
	if got := layout.Read(data); !reflect.DeepEqual(got, secret) || string(edited.Data["b"]) != "second" {
		t.Errorf("got %v, and the edited copy is %v", got, edited)
	}
}

func FuzzTyped(f *testing.F) {
	f.Add([]byte(strings.Repeat("\xf0\x9f\x01 a seed", 200)))
	f.Fuzz(func(t *testing.T, seed []byte) {
		for _, pointer := range []any{&corev1.Pod{}, &corev1.Secret{}, &custom{}} {
			fill(randfill.NewFromGoFuzz(seed), pointer)
			if _, _, err := compact.LayoutOf(reflect.TypeOf(pointer).Elem()).Append(nil, pointer); err == nil { // it may be too large
				checkRoundTrip(t, pointer)
			}
		}
	})
}

func FuzzUnstructured(f *testing.F) {
	f.Add([]byte(`{"kind":"A","spec":{"n":-1,"x":1e300,"list":[null,true,[],{}],"":"é"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		object := &unstructured.Unstructured{}
		shallow := bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) < 150
		if utiljson.Unmarshal(text, &object.Object) == nil && shallow && len(text) < 4<<10 {
			checkRoundTrip(t, object)
		}
	})
}
