package wire_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The tests in this file check one rule: whatever its base holds, an object is what it would be without one.

// scramble edits about one value in so many, anywhere in v.
func scramble(random *rand.Rand, v reflect.Value, oneIn int) {
	if !v.CanSet() {
		return
	}
	edit := random.IntN(oneIn) == 0
	if edit && random.IntN(2) == 0 {
		v.SetZero()
		return
	}
	switch v.Kind() {
	case reflect.String:
		if edit {
			v.SetString(v.String() + "x")
		}
	case reflect.Int32, reflect.Int64:
		if edit {
			v.SetInt(v.Int() ^ 1)
		}
	case reflect.Pointer:
		scramble(random, v.Elem(), oneIn)
	case reflect.Struct:
		for _, field := range v.Fields() {
			scramble(random, field, oneIn)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return // it may have to be JSON
		}
		for range random.IntN(3) * min(v.Len(), 1) / max(1, oneIn/8) {
			v.Set(reflect.Append(v, v.Index(0)))
		}
		for i := range v.Len() {
			scramble(random, v.Index(i), oneIn)
		}
	case reflect.Map:
		if keys := v.MapKeys(); edit && len(keys) > 0 {
			v.SetMapIndex(reflect.ValueOf("another").Convert(v.Type().Key()), v.MapIndex(keys[0]))
		}
	default:
	}
}

// variant returns both encodings of an object that is much like the fixture's.
func variant(random *rand.Rand, f fixture) [2]wire.Raw {
	object := f.generated.DeepCopyObject()
	for _, field := range reflect.ValueOf(object).Elem().Fields() {
		scramble(random, field, 4<<random.IntN(6))
	}
	binary := must.Get(object.(interface{ Marshal() ([]byte, error) }).Marshal())
	return [2]wire.Raw{{Format: wire.Protobuf, Body: binary, UID: "a"}, {Body: must.Get(json.Marshal(object)), UID: "a"}}
}

// A history decodes one object after another, each beside the last.
type history struct {
	beside, alone *wire.Decoder
	want          reflect.Type
	last, witness reflect.Value // two decodings of the last object, of which only the first is a base
}

func newHistory(t testing.TB, want reflect.Type, opts wire.Options) *history {
	t.Helper()
	shared, err := wire.NewPlan(want, nil, opts)
	must.OK(t, err)
	opts.Unshared = true
	return &history{beside: shared.NewDecoder(), alone: must.Get(wire.NewPlan(want, nil, opts)).NewDecoder(), want: want}
}

func (h *history) decode(t *testing.T, raw wire.Raw) {
	t.Helper()
	got, want := reflect.New(h.want), reflect.New(h.want)
	raw.Body = bytes.Clone(raw.Body)
	err, wantErr := h.beside.Decode(raw, got.Elem()), h.alone.Decode(raw, want.Elem())
	clear(raw.Body)
	if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got.Interface(), want.Interface()) {
		t.Fatalf("%s, format %d:\n got %v, %v\nwant %v, %v", h.want, raw.Format, got.Elem(), err, want.Elem(), wantErr)
	}
	if h.witness.IsValid() && !reflect.DeepEqual(h.last.Interface(), h.witness.Interface()) {
		t.Fatalf("%s, format %d: the base has changed", h.want, raw.Format)
	}
	if err == nil {
		h.last, h.witness = got, want
	}
}

func TestEveryKindIsTheSameBesideRandomBases(t *testing.T) {
	steps := 20
	if testing.Short() {
		steps = 4
	}
	for i, f := range fixtures(t) {
		random := rand.New(rand.NewPCG(uint64(i), 1))
		pointers := newHistory(t, reflect.PointerTo(f.api), wire.Options{OmitManagedFields: i%2 == 0})
		values, untyped := newHistory(t, f.api, wire.Options{}), newHistory(t, reflect.TypeFor[map[string]any](), wire.Options{})
		for step := range steps {
			forms := variant(random, f)
			pointers.decode(t, forms[random.IntN(2)])
			values.decode(t, forms[step%2])
			untyped.decode(t, forms[1])
			if step%3 == 2 { // a reader breaks the contract
				scramble(random, pointers.last.Elem().Elem(), 8)
				pointers.witness = reflect.Value{}
			}
		}
	}
}

// references adds the memory that can be edited through v, and reports whether any was there already.
func references(v reflect.Value, seen map[uintptr]bool) (shared bool) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			shared = field.IsExported() && references(value, seen) || shared
		}
		return shared
	case kind == reflect.Interface:
		return references(v.Elem(), seen)
	case kind == reflect.Pointer && !v.IsNil() && v.Type().Elem().Size() > 0:
		shared = references(v.Elem(), seen)
	case kind == reflect.Map && !v.IsNil(), kind == reflect.Slice && v.Len() > 0:
		for _, element := range v.Seq2() {
			shared = references(element, seen) || shared
		}
	default:
		return false
	}
	shared = shared || seen[v.Pointer()]
	seen[v.Pointer()] = true
	return shared
}

func TestUnsharedObjectsShareOnlyStrings(t *testing.T) {
	for i, f := range fixtures(t) {
		forms := variant(rand.New(rand.NewPCG(uint64(i), 2)), f)
		var kept []reflect.Value
		seen := map[uintptr]bool{}
		for want, raws := range map[reflect.Type][]wire.Raw{reflect.PointerTo(f.api): forms[:], reflect.TypeFor[map[string]any](): forms[1:]} {
			decoder := must.Get(wire.NewPlan(want, nil, wire.Options{Unshared: true})).NewDecoder()
			for _, raw := range append(raws[:len(raws):len(raws)], raws...) {
				object := reflect.New(want).Elem()
				must.OK(t, decoder.Decode(raw, object))
				kept = append(kept, object)
				if references(object, seen) {
					t.Errorf("%s as %s, format %d: some memory is shared", f.name, want, raw.Format)
				}
			}
		}
		runtime.KeepAlive(kept)
	}
}

func FuzzProtobufIsTheSameBesideAnyBase(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 3))
	for _, fixture := range fixtures(f) {
		if _, isPod := fixture.generated.(*corev1.Pod); isPod {
			f.Add(variant(random, fixture)[0].Body, variant(random, fixture)[0].Body)
		}
	}
	small := podNamed("a")
	small.Labels, small.Spec.Containers = map[string]string{"a": "b"}, []corev1.Container{{Args: []string{"c", "d"}}, {LivenessProbe: &corev1.Probe{}}}
	f.Add(must.Get(small.Marshal()), must.Get(small.Marshal()))
	h := newHistory(f, reflect.TypeFor[*corev1.Pod](), wire.Options{})
	f.Fuzz(func(t *testing.T, base, body []byte) {
		h.decode(t, wire.Raw{Format: wire.Protobuf, Body: base})
		h.decode(t, wire.Raw{Format: wire.Protobuf, Body: body})
	})
}
