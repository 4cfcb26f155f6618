package share_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/share"
)

// replica has a volume with a name of its own, as real pods have.
func replica(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web"}, Finalizers: []string{"drain"}},
		Spec: corev1.PodSpec{
			Tolerations: []corev1.Toleration{{Key: "spot"}},
			Containers: []corev1.Container{{
				Env:          []corev1.EnvVar{{Name: "MODE", Value: "fast"}},
				Resources:    corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("1")}},
				VolumeMounts: []corev1.VolumeMount{{Name: "token-" + name}},
			}},
			Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Gi"))}}}},
		},
	}
}

func same(a, b any) bool { return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer() }

func TestSiblingsShareWhatIsEqualAndSafe(t *testing.T) {
	var table share.Table
	a, stranger, b := replica("web-a"), &corev1.Pod{}, replica("web-b")
	for _, p := range []*corev1.Pod{a, stranger, b} {
		table.Share(p)
	}
	for name, test := range map[string]struct {
		part   func(*corev1.Pod) any
		shared bool
	}{
		"an equal list":                   {func(p *corev1.Pod) any { return p.Spec.Tolerations }, true},
		"a list inside one that differs":  {func(p *corev1.Pod) any { return p.Spec.Containers[0].Env }, true},
		"a map of quantities":             {func(p *corev1.Pod) any { return p.Spec.Containers[0].Resources.Limits }, true},
		"a quantity, which String writes": {func(p *corev1.Pod) any { return p.Spec.Volumes[0].EmptyDir.SizeLimit }, false},
		"the labels":                      {func(p *corev1.Pod) any { return p.Labels }, false},
		"the finalizers":                  {func(p *corev1.Pod) any { return p.Finalizers }, false},
	} {
		if got := same(test.part(a), test.part(b)); got != test.shared {
			t.Errorf("%s is shared: %v", name, got)
		}
	}
}

func TestWhatAnObjectPointsToIsNeverWritten(t *testing.T) {
	var table share.Table
	a, b := replica("web-a"), replica("web-b")
	containers, env := b.Spec.Containers, b.Spec.Containers[0].Env // a transform may have taken these from elsewhere
	table.Share(a)
	table.Share(b)
	if !same(containers[0].Env, env) || same(b.Spec.Containers[0].Env, env) {
		t.Error("the list was changed in place, or not at all")
	}
}

func TestAppendingToASharedListChangesNoOtherObject(t *testing.T) {
	var table share.Table
	var lists [][]corev1.EnvVar
	for _, name := range []string{"web-a", "web-b"} {
		p := replica(name)
		p.Spec.Containers[0].VolumeMounts, p.Spec.Containers[0].Env = nil, make([]corev1.EnvVar, 1, 4)
		table.Share(p)
		lists = append(lists, append(p.Spec.Containers[0].Env, corev1.EnvVar{Name: name}))
		defer runtime.KeepAlive(p)
	}
	if got := lists[0][1].Name; got != "web-a" {
		t.Errorf("got %s", got)
	}
}

// A sampler has a field of every sort.
type sampler struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              sample `json:"spec"`
}

type sample struct {
	Number   float64
	Text     string
	Bytes    []byte
	Pair     [2]int
	Child    *sample
	Children []sample
	Named    map[string]*sample
	Labels   map[corev1.ResourceName]corev1.Protocol
	Anything any
	Object   map[string]any
	Raw      apiruntime.RawExtension
}

// fill makes a value from few choices, so that values are often equal or nearly so.
func fill(random func(int) int, v reflect.Value, depth int) {
	n := random(3)
	if depth > 6 || n == 0 && v.Kind() != reflect.Struct {
		return
	}
	switch v.Kind() {
	case reflect.Float64, reflect.Uint8:
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
	case reflect.String:
		v.SetString(strings.Repeat("x", 40*n))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(random, v.Elem(), depth+1)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		for range n - random(2) {
			element := reflect.New(v.Type().Elem()).Elem()
			fill(random, element, depth+1)
			v.Set(reflect.Append(v, element))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range n - random(2) {
			value := reflect.New(v.Type().Elem()).Elem()
			fill(random, value, depth+1)
			v.SetMapIndex(reflect.ValueOf(fmt.Sprint(random(3))).Convert(v.Type().Key()), value)
		}
	case reflect.Interface:
		if v.NumMethod() == 0 {
			value := reflect.New(reflect.TypeOf([]any{"", 0.0, []any{}, map[string]any{}}[random(4)])).Elem()
			fill(random, value, depth)
			v.Set(value)
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(random, field, depth+1)
		}
	default:
	}
}

func TestSharingNeverChangesWhatAnyObjectSays(t *testing.T) {
	// An object follows the choices of its template, but for one.
	build := func(template, variant int) []metav1.Object {
		choices, count := rand.New(rand.NewPCG(uint64(template), 0)), 0
		random := func(n int) int {
			if count++; count == variant {
				return (choices.IntN(n) + 1) % n
			}
			return choices.IntN(n)
		}
		typed, untyped := &sampler{}, &unstructured.Unstructured{Object: map[string]any{}}
		var member any
		fill(random, reflect.ValueOf(&member).Elem(), 0)
		fill(random, reflect.ValueOf(&typed.Spec).Elem(), 0)
		untyped.Object["spec"] = member
		return []metav1.Object{typed, untyped}
	}
	var table, other share.Table
	for template := range 150 {
		var all [][]metav1.Object
		for variant := range 40 {
			objects := build(template, variant)
			table.Share(objects[0])
			other.Share(objects[1])
			all = append(all, objects)
		}
		for variant, got := range all {
			if want := build(template, variant); !reflect.DeepEqual(got, want) {
				t.Fatalf("template %d, variant %d:\n got %+v\nwant %+v", template, variant, got[0], want[0])
			}
		}
	}
}

func TestObjectsCanBeReadWhileOthersAreShared(t *testing.T) {
	var table share.Table
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for i := range 100 {
				p := replica(fmt.Sprint("web-", worker, i))
				table.Share(p)
				if _, err := json.Marshal(p); err != nil {
					t.Error(err)
				}
				p.Kind, p.Labels["app"] = "Pod", "edited"
			}
		})
	}
	workers.Wait()
}

func TestATableKeepsNoObjectAlive(t *testing.T) {
	var table share.Table
	p := replica("web-a")
	table.Share(p)
	reference := weak.Make(p)
	if runtime.GC(); reference.Value() != nil {
		t.Error("the pod is still there")
	}
	table.Share(replica("web-b"))
}
