package wire_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// podWith returns a pod whose spec, status and field set each have a number.
func podWith(t *testing.T, spec, status, fields int) *corev1.Pod {
	long := func(n int) string { return fmt.Sprint(strings.Repeat("x", 200), n) }
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "a", ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: fieldSet(t, `{"`+long(fields)+`":{}}`)}}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Image: long(spec), Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": resource.MustParse("512Mi")}},
		}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Message: long(status)}}},
	}
}

func planOf[T any](t *testing.T, opts wire.Options) *wire.Plan {
	t.Helper()
	plan, err := wire.NewPlan(reflect.TypeFor[T](), nil, opts)
	must.OK(t, err)
	return plan
}

// version decodes a pod with a decoder of its own, as after the renewal of a watch.
func version[T any](t *testing.T, plan *wire.Plan, format wire.Format, uid string, pod *corev1.Pod) (decoded T) {
	t.Helper()
	forms := bothFormats(t, pod)
	raw := forms[slices.IndexFunc(forms, func(raw wire.Raw) bool { return raw.Format == format })]
	raw.UID = uid
	must.OK(t, plan.NewDecoder().Decode(raw, reflect.ValueOf(&decoded).Elem()))
	return decoded
}

// sharedParts says whether two pods have the same spec, status and field set in memory.
func sharedParts(a, b *corev1.Pod) [3]bool {
	return [3]bool{
		&a.Spec.Containers[0] == &b.Spec.Containers[0],
		&a.Status.Conditions[0] == &b.Status.Conditions[0],
		a.ManagedFields[0].FieldsV1 == b.ManagedFields[0].FieldsV1,
	}
}

func TestANewVersionReusesJustThePartsThatItMay(t *testing.T) {
	for name, test := range map[string]struct {
		opts          wire.Options
		first, second *corev1.Pod
		secondUID     string
		want          [3]bool
	}{
		"nothing changed":    {first: podWith(t, 0, 0, 0), second: podWith(t, 0, 0, 0), secondUID: "a", want: [3]bool{true, true, true}},
		"the status changed": {first: podWith(t, 0, 0, 0), second: podWith(t, 0, 1, 0), secondUID: "a", want: [3]bool{true, false, true}},
		"all else changed":   {first: podWith(t, 0, 0, 0), second: podWith(t, 1, 0, 1), secondUID: "a", want: [3]bool{false, true, false}},
		"another object":     {first: podWith(t, 0, 0, 0), second: podWith(t, 0, 0, 0), secondUID: "b"}, // its base is the sibling
		"unshared":           {opts: wire.Options{Unshared: true}, first: podWith(t, 0, 0, 0), second: podWith(t, 0, 0, 0), secondUID: "a"},
	} {
		for _, format := range formats {
			plan := planOf[*corev1.Pod](t, test.opts)
			first := version[*corev1.Pod](t, plan, format, "a", test.first)
			sibling := version[*corev1.Pod](t, plan, format, "c", podWith(t, 9, 9, 9)) // has nothing to offer
			runtime.GC()
			second := version[*corev1.Pod](t, plan, format, test.secondUID, test.second)
			runtime.KeepAlive(sibling)
			expectSame(t, name, second, test.second)
			if got := sharedParts(first, second); got != test.want {
				t.Errorf("%s, format %d: got %v, want %v", name, format, got, test.want)
			}
		}
	}
}

func TestRandomHistoriesDecodeRightWhileVersionsAreCollected(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	typed, untyped := planOf[*corev1.Pod](t, wire.Options{}), planOf[map[string]any](t, wire.Options{})
	var kept [4][2]any
	for step := range 300 {
		pod, uid := podWith(t, random.IntN(3), random.IntN(3), random.IntN(3)), fmt.Sprint(random.IntN(3))
		got := [2]any{version[*corev1.Pod](t, typed, formats[random.IntN(2)], uid, pod), version[map[string]any](t, untyped, wire.JSON, uid, pod)}
		expectSame(t, "typed", got[0], pod)
		expectSame(t, "untyped", got[1], *parseJSON(t, reflect.TypeFor[any](), []byte(encode(t, pod))).(*any))
		if kept[random.IntN(len(kept))] = got; step%50 == 0 {
			runtime.GC()
		}
	}
	runtime.KeepAlive(&kept)
}

// An audit lists while the watch goes on, and readers encode what they were given.
func TestSeveralDecodersCanShareOnePlan(t *testing.T) {
	plan := planOf[*corev1.Pod](t, wire.Options{})
	var decoders sync.WaitGroup
	for worker := range 4 {
		decoders.Go(func() {
			for step := range 50 {
				want := podWith(t, step/10, step%3, worker%2)
				got := version[*corev1.Pod](t, plan, formats[worker%2], "a", want)
				if _, err := got.Marshal(); err != nil || encode(t, got) != encode(t, want) {
					t.Errorf("got %v, %v", got, err)
				}
			}
		})
	}
	decoders.Wait()
}

func TestEqualManagedFieldsAreSharedAndOthersAreNot(t *testing.T) {
	const pods, podsPerOwner = 4000, 20
	plan, err := wire.NewPlan(podType, nil, wire.Options{})
	must.OK(t, err)
	decoder := plan.NewDecoder()
	decoded, wanted := make([]*corev1.Pod, pods), make([][2]string, pods)
	for i := range decoded {
		wanted[i] = [2]string{fmt.Sprintf(`{"k:the owner":%d}`, i/podsPerOwner), fmt.Sprintf(`{"k:the address":%d}`, i)}
		meta := metav1.ObjectMeta{Name: "a"}
		for _, text := range wanted[i] {
			meta.ManagedFields = append(meta.ManagedFields, metav1.ManagedFieldsEntry{FieldsV1: fieldSet(t, text)})
		}
		body, err := (&corev1.Pod{ObjectMeta: meta}).Marshal()
		must.OK(t, err)
		must.OK(t, decoder.Decode(wire.Raw{Format: wire.Protobuf, Body: body}, reflect.ValueOf(&decoded[i]).Elem()))
		clear(body) // as the next read would
	}

	copies := map[*metav1.FieldsV1]bool{}
	for i, p := range decoded {
		owners, own := p.ManagedFields[0].FieldsV1, p.ManagedFields[1].FieldsV1
		if got := [2]string{encode(t, owners), encode(t, own)}; got != wanted[i] {
			t.Fatalf("got %s, want %s", got, wanted[i])
		}
		copies[owners] = true
	}
	if most := pods / podsPerOwner; len(copies) > most {
		t.Errorf("the owners' entries are there %d times, want at most %d", len(copies), most)
	}
}

// The cache of strings recognises a short one by two words that overlap.
func TestStringsThatAreNearlyEqualAreNotMixedUp(t *testing.T) {
	var want []any
	for length := range 20 {
		same := strings.Repeat("a", length)
		want = append(want, same)
		for at := range length {
			want = append(want, same[:at]+"b"+same[at+1:], same[:at]+"\x00"+same[at+1:], same)
		}
	}
	object := map[string]any{"list": slices.Repeat(want, 5)}
	expectSame(t, "strings", decode(t, reflect.TypeOf(object), nil, wire.Raw{Body: []byte(encode(t, object))}), &object)
}

func fieldSet(t testing.TB, text string) *metav1.FieldsV1 {
	t.Helper()
	set := new(metav1.FieldsV1)
	must.OK(t, set.UnmarshalJSON([]byte(text)))
	return set
}

func encode(t testing.TB, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must.OK(t, err)
	return string(text)
}

// decodedAgain gives what one decoder makes of body once it has had the chance to share its parts.
func decodedAgain(t *testing.T, decoder *wire.Decoder, body []byte) *corev1.Pod {
	t.Helper()
	var p *corev1.Pod
	for range 5 {
		must.OK(t, decoder.Decode(wire.Raw{Format: wire.Protobuf, Body: body}, reflect.ValueOf(&p).Elem()))
	}
	return p
}

func TestAFieldThatComesTwiceLeavesASharedPartAlone(t *testing.T) {
	plan, err := wire.NewPlan(podType, nil, wire.Options{})
	must.OK(t, err)
	decoder := plan.NewDecoder()
	withUser := func(user string) []byte {
		context := &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{User: user}}
		body, err := (&corev1.Pod{Spec: corev1.PodSpec{SecurityContext: context}}).Marshal()
		must.OK(t, err)
		return body
	}
	const first, second = "long enough to be shared", "another"
	delivered := decodedAgain(t, decoder, withUser(first))
	twice := decodedAgain(t, decoder, slices.Concat(withUser(first), withUser(second)))
	if a, b := delivered.Spec.SecurityContext.SELinuxOptions.User, twice.Spec.SecurityContext.SELinuxOptions.User; a != first || b != second {
		t.Errorf("the users are %q and %q", a, b)
	}
}

func TestAnUnstructuredObjectSharesAllButItsTop(t *testing.T) {
	plan := planOf[*unstructured.Unstructured](t, wire.Options{})
	a := version[*unstructured.Unstructured](t, plan, wire.JSON, "a", podWith(t, 0, 0, 0))
	again := version[*unstructured.Unstructured](t, plan, wire.JSON, "a", podWith(t, 0, 0, 0))
	b := version[*unstructured.Unstructured](t, plan, wire.JSON, "a", podWith(t, 0, 1, 0))
	same := func(x, y any) bool { return reflect.ValueOf(x).Pointer() == reflect.ValueOf(y).Pointer() }
	got := [...]bool{same(a.Object, again.Object), same(a.Object["spec"], b.Object["spec"]), same(a.Object["status"], b.Object["status"])}
	if want := [...]bool{false, true, false}; got != want {
		t.Errorf("the top, the spec and the status are shared: got %v, want %v", got, want)
	}
	runtime.KeepAlive(again)
}

// Printing a Quantity writes to it. With -race this also shows that the decoder does not read one in its base.
func TestAQuantityIsEachObjectsOwn(t *testing.T) {
	original := podWith(t, 0, 0, 0)
	original.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("512Mi"))}}}}
	original.Spec.Containers[0].Env = []corev1.EnvVar{{ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: &corev1.ResourceFieldSelector{Divisor: resource.MustParse("512Mi")}}}}
	for _, format := range formats {
		plan := planOf[*corev1.Pod](t, wire.Options{})
		a := version[*corev1.Pod](t, plan, format, "a", original)
		var printing sync.WaitGroup
		printing.Go(func() { must.Get(a.Marshal()) })
		b := version[*corev1.Pod](t, plan, format, "a", original)
		printing.Wait()
		selector := func(p *corev1.Pod) any { return p.Spec.Containers[0].Env[0].ValueFrom.ResourceFieldRef }
		if a.Spec.Volumes[0].EmptyDir.SizeLimit == b.Spec.Volumes[0].EmptyDir.SizeLimit || selector(a) == selector(b) {
			t.Errorf("format %d: a Quantity is shared", format)
		}
	}
}

func TestTheScatteredFieldsOfAListOrAMapAllCount(t *testing.T) {
	part := func(command, arg, key string) []byte {
		return must.Get((&corev1.Container{Command: []string{command}, Args: []string{arg}, Name: key}).Marshal())
	}
	label := func(key string) []byte { return nested(11, nested(1, []byte(key))) }
	body := slices.Concat(
		nested(1, slices.Concat(label("a"), nested(1, []byte("name")), label("b"))),
		nested(2, nested(2, slices.Concat(part("a", "1", "x"), part("b", "2", "y"), part("c", "3", "z")))),
	)
	var want corev1.Pod
	must.OK(t, want.Unmarshal(body))
	expectSame(t, "pod", decodedAgain(t, planOf[*corev1.Pod](t, wire.Options{}).NewDecoder(), body), &want)
}

func TestAKeyThatComesTwiceDoesNotStandForAnother(t *testing.T) {
	decoder := planOf[map[string]any](t, wire.Options{}).NewDecoder()
	var base, got map[string]any
	must.OK(t, decoder.Decode(withSpec(`{"a":1,"b":1}`), reflect.ValueOf(&base).Elem()))
	must.OK(t, decoder.Decode(withSpec(`{"a":1,"a":1}`), reflect.ValueOf(&got).Elem()))
	expectSame(t, "spec", got["spec"], map[string]any{"a": int64(1)})
	runtime.KeepAlive(base)
}
