package wire_test

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream/internal/fieldpath"
	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

const identity = "," + wire.KeptPaths

func decodeOnly(t testing.TB, want reflect.Type, only string, object wire.Raw) any {
	t.Helper()
	plan, err := wire.NewPlan(want, nil, wire.Options{Only: only})
	must.OK(t, err)
	into := reflect.New(want)
	must.OK(t, plan.NewDecoder().Decode(object, into.Elem()))
	return into.Interface()
}

// pickedJSON is the independent answer: the whole JSON, cut down as a tree.
func pickedJSON(t testing.TB, body []byte, only string) any {
	t.Helper()
	paths, err := fieldpath.Parse(only)
	must.OK(t, err)
	set, err := fieldpath.NewSet(paths)
	must.OK(t, err)
	picked, _ := set.Pick(*parseJSON(t, reflect.TypeFor[any](), body).(*any))
	return picked
}

// expectEveryWayAgrees returns at once if the type lacks a path. Otherwise it reports true.
func expectEveryWayAgrees(t *testing.T, api reflect.Type, only string, forms ...wire.Raw) bool {
	t.Helper()
	text := forms[0]
	trim, err := wire.NewTrimmer(api, only)
	if _, planErr := wire.NewPlan(api, nil, wire.Options{Only: only}); (err == nil) != (planErr == nil) {
		t.Fatalf("%s: the trimmer says %v, and the plan %v", only, err, planErr)
	}
	if err != nil || only == "" {
		return false
	}
	trimmed := parseJSON(t, api, text.Body)
	trim(trimmed)
	for _, form := range forms {
		expectSame(t, only+", against trimming", decodeOnly(t, api, only, form), trimmed)
	}
	untyped := decodeOnly(t, reflect.TypeFor[unstructured.Unstructured](), only, text).(*unstructured.Unstructured)
	if want := pickedJSON(t, text.Body, only+identity+",kind,apiVersion"); !reflect.DeepEqual(untyped.Object, want) {
		t.Fatalf("%s, unstructured:\n got %v\nwant %v", only, untyped.Object, want)
	}
	return true
}

// randomPath walks down into value, and stops at some depth.
func randomPath(random *rand.Rand, value any) string {
	var path strings.Builder
	for {
		switch v := value.(type) {
		case []any:
			path.WriteString([]string{"", "", "[*]", "[0]", "[1]"}[random.IntN(5)])
			if len(v) > 0 {
				value = v[0]
				continue
			}
		case map[string]any:
			if keys := slices.Sorted(maps.Keys(v)); len(keys) > 0 && (path.Len() == 0 || random.IntN(6) > 0) {
				key := keys[random.IntN(len(keys))]
				path.WriteString("." + key)
				value = v[key]
				continue
			}
		}
		return path.String()
	}
}

func TestRandomPathsKeepTheSameFieldsOfEveryFixtureInEveryWay(t *testing.T) {
	tries := 4
	if testing.Short() {
		tries = 1
	}
	all, accepted := fixtures(t), 0
	for i, f := range all {
		random, tree := rand.New(rand.NewPCG(uint64(i), 0)), *parseJSON(t, reflect.TypeFor[any](), f.json.Body).(*any)
		for range tries {
			paths := make([]string, 1+random.IntN(4))
			for p := range paths {
				paths[p] = randomPath(random, tree)
			}
			only := strings.Join(paths, ",")
			if expectEveryWayAgrees(t, f.api, only, f.json, f.protobuf) { // not if a path leads into raw JSON
				accepted++
				want := parseJSON(t, f.api, []byte(encode(t, pickedJSON(t, f.json.Body, only+identity))))
				expectSame(t, f.name+" "+only, decodeOnly(t, f.api, only, f.protobuf), want)
			}
		}
	}
	if accepted < len(all)*tries*3/4 {
		t.Errorf("only %d of %d lists of paths were accepted", accepted, len(all)*tries)
	}
}

func FuzzPathsKeepTheSameFieldsInEveryWay(f *testing.F) {
	all := fixtures(f)
	pod := all[slices.IndexFunc(all, func(f fixture) bool { return f.api == podType })]
	custom := wire.Raw{Body: sampleObject(strings.Join(samples[3:6], ",") + `,"a":[1,2],"m":{"a.b":"c","a":"d"}`)}
	for _, only := range []string{
		"spec.containers.image,status", "spec.containers[0].args[1],metadata.labels.labelsKey,kind", "spec.volumes.secret.items.key", "spec.overhead.overheadKey",
		"spec.x[10].spec,status.c.s", "spec.c[2].c,spec.d.a.i,spec.q.cpu", "spec.m.a.b,spec.a[1],spec.j.E,spec.o.n", "spec.E,status.x[*].spec.fieldsV1",
	} {
		f.Add(only)
	}
	f.Fuzz(func(t *testing.T, only string) {
		expectEveryWayAgrees(t, podType, only, pod.json, pod.protobuf)
		expectEveryWayAgrees(t, reflect.TypeFor[sampler](), only, custom)
	})
}

func TestAPathThroughAMapOfStructsIsStillChecked(t *testing.T) {
	for only, valid := range map[string]bool{"spec.d.key.s": true, "spec.d.a.key.s": true, "spec.d['a.key']": true, "spec.d.key.misspelt": false, "spec.k.7": false} {
		if _, err := wire.NewPlan(reflect.TypeFor[sampler](), nil, wire.Options{Only: only}); (err == nil) != valid {
			t.Errorf("%s: got %v", only, err)
		}
	}
}
