package kube_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

func samplePicked(t *testing.T, paths kube.Paths) *unstructured.Unstructured {
	t.Helper()
	var object map[string]any
	must.OK(t, json.Unmarshal([]byte(`{"a":{"x.y/z":"1","x":"0","c,d":2},"list":[{"v":1,"w":2},{"v":3,"w":4}],"words":["p","q"]}`), &object))
	return paths.Pick(&unstructured.Unstructured{Object: object})
}

func TestPathsPickWhatTheyName(t *testing.T) {
	for want, lists := range map[string][]string{
		`{"a":{"c,d":2,"x":"0","x.y/z":"1"}}`: {"a", ".a", " a , a.x ", "a.x,a"},
		`{"a":{"x.y/z":"1"}}`:                 {"a.x.y/z", `a.x\.y/z`, "a['x.y/z']", `a["x.y/z"]`},
		`{"a":{"c,d":2}}`:                     {"a['c,d']", `a.c\,d`},
		`{"a":{}}`:                            {"a.absent", "a[0]", "a.x.further"},
		`{"list":[{"v":1},{"v":3}]}`:          {"list.v", "list[*].v", "list[0].v,list[1].v"},
		`{"list":[{},{"v":3,"w":4}]}`:         {"list[1]", "list[1].v,list[1].w,list[7]"},
		`{"list":[{"v":1,"w":2},{"v":3}]}`:    {"list.v,list[0].w", "list[0],list[*].v"},
		`{"words":[null,"q"]}`:                {"words[1]"},
		`{}`:                                  {"absent", "absent.too", "A"},
	} {
		for _, list := range lists {
			paths, err := kube.ParsePaths(list)
			must.OK(t, err)
			if got := asJSON(t, samplePicked(t, paths).Object); got != want {
				t.Errorf("%s: got %s, want %s", list, got, want)
			}
		}
	}
}

func TestPathsSayHowMuchOfAFieldTheyCover(t *testing.T) {
	paths, err := kube.ParsePaths("status,spec.containers[*].image,spec.volumes[0],metadata.labels.a.b/c")
	must.OK(t, err)
	for want, fields := range map[[2]bool][]string{
		{true, true}:   {"status", "status phase", "spec containers image", "metadata labels a.b/c"},
		{false, true}:  {"", "spec", "spec containers", "spec volumes", "spec volumes name", "metadata labels"},
		{false, false}: {"data", "spec nodeName", "spec containers name", "metadata labels b"},
	} {
		for _, field := range fields {
			if all, some := paths.Covers(strings.Fields(field)...); [2]bool{all, some} != want {
				t.Errorf("%q: got %v and %v, want %v", field, all, some, want)
			}
		}
	}
	if all, some := (kube.Paths{}).Covers("spec"); !all || !some {
		t.Error("the zero Paths do not cover everything")
	}
}

var malformedPaths = []string{" ", ",", ".", "a.", "a,", "a..b", "a b", "a[", "a[]", "a[-1]", "a[x]", "a['x", "a['']", "a[0]b", "[0]", "{.a}", `a\`, "a.*"}

func TestMalformedAndOversizedPathsAreRefused(t *testing.T) {
	var tangled []string // every choice of indexes selects another set of them
	for i := range 40 {
		tangled = append(tangled, "a"+strings.Repeat("[*]", i)+"[0]"+strings.Repeat("[*]", 40-i))
	}
	for _, list := range append(malformedPaths, strings.Repeat("a.", 200)+"a", strings.Repeat("a,", 1<<16)+"a", strings.Join(tangled, ",")) {
		if _, err := kube.ParsePaths(list); err == nil {
			t.Errorf("%.50q was accepted", list)
		}
	}
}

func FuzzPathsAreRefusedOrCanBeFollowed(f *testing.F) {
	for _, list := range append(malformedPaths, "list[0].v,a", "a[*]['x.y/z']", "spec.containers.resources.limits.cpu") {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		paths, err := kube.ParsePaths(list)
		if err != nil {
			return
		}
		_ = paths.Check(&corev1.Pod{})
		if once := samplePicked(t, paths); !reflect.DeepEqual(paths.Pick(once), once) {
			t.Errorf("picking twice gives %v, and once %v", paths.Pick(once), once)
		}
	})
}

func ExampleParsePaths() {
	paths, err := kube.ParsePaths("spec.containers.image,status.phase")
	if err != nil {
		fmt.Println(err)
		return
	}
	pod := &unstructured.Unstructured{Object: map[string]any{
		"spec":   map[string]any{"containers": []any{map[string]any{"name": "web", "image": "web:2"}}},
		"status": map[string]any{"phase": "Running", "podIP": "10.0.0.1"},
	}}
	fmt.Println(paths.Pick(pod).Object)
	// Output: map[spec:map[containers:[map[image:web:2]]] status:map[phase:Running]]
}
