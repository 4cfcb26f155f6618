package wire_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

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

func TestLabelsAndQuantitiesAreEachObjectsOwn(t *testing.T) {
	plan, err := wire.NewPlan(podType, nil, wire.Options{})
	must.OK(t, err)
	decoder := plan.NewDecoder()
	original := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app.kubernetes.io/name": "web"}}}
	original.Spec.SecurityContext = &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{User: "long enough to be shared"}}
	original.Spec.Volumes = []corev1.Volume{{}}
	original.Spec.Volumes[0].EmptyDir = &corev1.EmptyDirVolumeSource{Medium: "HugePages-2Mi", SizeLimit: new(resource.MustParse("512Mi"))}
	body, err := original.Marshal()
	must.OK(t, err)

	a, b := decodedAgain(t, decoder, body), decodedAgain(t, decoder, body)
	if a.Spec.SecurityContext != b.Spec.SecurityContext {
		t.Error("nothing is shared, so this would prove nothing")
	}
	if a.Spec.Volumes[0].EmptyDir.SizeLimit == b.Spec.Volumes[0].EmptyDir.SizeLimit {
		t.Error("a Quantity is shared, and encoding it writes to it")
	}
	if clear(a.Labels); len(b.Labels) == 0 {
		t.Error("the labels are shared")
	}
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

// warmDecoder has seen enough lists to share them.
func warmDecoder(t *testing.T) *wire.Decoder {
	t.Helper()
	decoder := planOf[*corev1.Pod](t, wire.Options{}).NewDecoder()
	body := bothFormats(t, podWith(t, 0, 0, 0))[0].Body
	for range 100 {
		decodedAgain(t, decoder, body)
	}
	return decoder
}

func TestNeighboursShareTheirEqualListsButNotThoseOfTheMetadata(t *testing.T) {
	decoder, original := warmDecoder(t), podWith(t, 1, 0, 0)
	original.Finalizers = []string{"example.com/a", "example.com/b"}
	original.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("512Mi"))}}}}
	body := bothFormats(t, original)[0].Body

	a, b := decodedAgain(t, decoder, body), decodedAgain(t, decoder, body)
	got := [...]bool{&a.Spec.Containers[0] == &b.Spec.Containers[0], &a.Finalizers[0] == &b.Finalizers[0], &a.Spec.Volumes[0] == &b.Spec.Volumes[0]}
	if want := [...]bool{true, false, false}; got != want {
		t.Errorf("containers, finalizers and volumes with a Quantity are shared: got %v, want %v", got, want)
	}
}

func TestListsThatAreNearlyEqualAreNotMixedUp(t *testing.T) {
	decoder := warmDecoder(t)
	// After its first length, the list of "a" and "b" has the same bytes as the list of one longer string.
	for _, command := range [][]string{{"a", "b"}, {"a\x1a\x01b"}, {"a"}, {"a", "b", ""}, {"a", "b"}} {
		for _, want := range []corev1.Container{{Command: command}, {Args: command}} {
			body := bothFormats(t, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{want}}})[0].Body
			expectSame(t, "the container", decodedAgain(t, decoder, body).Spec.Containers[0], want)
		}
	}
}

func TestEveryFixtureIsTheSameWhenItsPartsAreShared(t *testing.T) {
	for _, f := range fixtures(t) {
		plan, err := wire.NewPlan(f.api, nil, wire.Options{})
		must.OK(t, err)
		decoder := plan.NewDecoder()
		first := reflect.New(f.api)
		must.OK(t, decoder.Decode(f.protobuf, first.Elem()))
		for range 4 {
			again := reflect.New(f.api)
			must.OK(t, decoder.Decode(f.protobuf, again.Elem()))
			if !reflect.DeepEqual(first.Interface(), again.Interface()) {
				t.Fatalf("%s differs", f.api)
			}
		}
	}
}
