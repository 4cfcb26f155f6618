package wire_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// podWith returns a pod whose spec, status and field set are large enough to be reused, and each have a number.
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
	withQuantity := podWith(t, 0, 0, 0)
	withQuantity.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("512Mi"))}}}}
	for name, test := range map[string]struct {
		opts          wire.Options
		first, second *corev1.Pod
		secondUID     string
		want          [3]bool
	}{
		"nothing changed":           {first: podWith(t, 0, 0, 0), second: podWith(t, 0, 0, 0), secondUID: "a", want: [3]bool{true, true, true}},
		"the status changed":        {first: podWith(t, 0, 0, 0), second: podWith(t, 0, 1, 0), secondUID: "a", want: [3]bool{true, false, true}},
		"all else changed":          {first: podWith(t, 0, 0, 0), second: podWith(t, 1, 0, 1), secondUID: "a", want: [3]bool{false, true, false}},
		"another object":            {first: podWith(t, 0, 0, 0), second: podWith(t, 0, 0, 0), secondUID: "b", want: [3]bool{false, false, true}},
		"printing writes to a spec": {first: withQuantity, second: withQuantity, secondUID: "a", want: [3]bool{false, true, true}},
		"unshared":                  {opts: wire.Options{Unshared: true}, first: podWith(t, 0, 0, 0), second: podWith(t, 0, 0, 0), secondUID: "a"},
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

func TestAnUnstructuredObjectReusesItsSpecButNotItsMetadata(t *testing.T) {
	plan := planOf[*unstructured.Unstructured](t, wire.Options{})
	a := version[*unstructured.Unstructured](t, plan, wire.JSON, "a", podWith(t, 0, 0, 0))
	b := version[*unstructured.Unstructured](t, plan, wire.JSON, "a", podWith(t, 0, 1, 0))
	for member, want := range map[string]bool{"spec": true, "status": false, "metadata": false} {
		if got := reflect.ValueOf(a.Object[member]).Pointer() == reflect.ValueOf(b.Object[member]).Pointer(); got != want {
			t.Errorf("%s is shared: %v", member, got)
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

func TestASpecThatComesTwiceIsNotTakenForItsFirstValue(t *testing.T) {
	plan := planOf[*corev1.Pod](t, wire.Options{})
	first, second := podWith(t, 1, 0, 0), &corev1.Pod{Spec: corev1.PodSpec{NodeName: "short"}}
	twice := wire.Raw{Format: wire.Protobuf, UID: "a", Body: slices.Concat(bothFormats(t, first)[0].Body, bothFormats(t, second)[0].Body)}
	var odd *corev1.Pod
	must.OK(t, plan.NewDecoder().Decode(twice, reflect.ValueOf(&odd).Elem()))
	expectSame(t, "the next version", version[*corev1.Pod](t, plan, wire.Protobuf, "a", first), first)
	runtime.KeepAlive(odd)
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // pools are emptied in two steps
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAPlanForgetsTheObjectsThatNobodyKeeps(t *testing.T) {
	const objects = 4000
	plan := planOf[*corev1.Pod](t, wire.Options{})
	version[*corev1.Pod](t, plan, wire.Protobuf, "first", podWith(t, 0, 0, 0)) // fills the caches that are kept for each type
	before := liveHeap()
	for i := range objects {
		if version[*corev1.Pod](t, plan, wire.Protobuf, fmt.Sprint(i), podWith(t, i, i, i)); i%200 == 0 {
			runtime.GC()
		}
	}
	// An entry for each part would take more than 500 KB.
	if grown := liveHeap() - before; grown > 250<<10 {
		t.Errorf("the plan keeps %d bytes after %d objects", grown, objects)
	}
	runtime.KeepAlive(plan)
}

func TestAQuietWatchKeepsLittleMemoryEvenAfterALargeObject(t *testing.T) {
	const watches, mostEach = 200, 8 << 10
	for _, format := range formats {
		event := eventBody(t, format, strings.Repeat("n", 20<<10))
		synctest.Test(t, func(t *testing.T) {
			before := liveHeap()
			for range watches {
				in, out := io.Pipe()
				defer out.Close()
				go func() {
					events, decoder := wire.NewWatchReader(in, format), planOf[*corev1.Pod](t, wire.Options{}).NewDecoder()
					for _, object, err := events.Next(); err == nil; _, object, err = events.Next() {
						if err := decoder.Decode(object, reflect.ValueOf(new(*corev1.Pod)).Elem()); err != nil {
							t.Error(err)
						}
					}
				}()
				_, err := out.Write(event)
				must.OK(t, err)
			}
			synctest.Wait()
			if each := (liveHeap() - before) / watches; each > mostEach {
				t.Errorf("format %d: each watch keeps %d bytes", format, each)
			} else {
				t.Logf("format %d: each watch keeps %d bytes", format, each)
			}
		})
	}
}
