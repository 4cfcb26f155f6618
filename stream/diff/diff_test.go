package diff_test

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubestream/kubestream/stream/diff"
	"github.com/kubestream/kubestream/test/rig/must"
)

func parse(text string) *unstructured.Unstructured {
	var u unstructured.Unstructured
	return must.Get(&u, utiljson.Unmarshal([]byte(text), &u.Object))
}

func lines(changes diff.Changes) string {
	var all []string
	for _, c := range changes {
		all = append(all, c.String())
	}
	return strings.Join(all, "; ")
}

func TestListsAreComparedByTheirMergeKey(t *testing.T) {
	const app, db = `{"name":"app","image":"a:1"}`, `{"name":"db","image":"d:1"}`
	const managed = `"metadata":{"managedFields":[{"fieldsV1":{"f:rules":{"k:{\"host\":\"a\"}":{}}}}]}`
	for name, c := range map[string]struct{ old, now, want string }{
		"a sidecar at the front": {
			`"containers":[` + app + `,` + db + `]`, `"containers":[{"name":"proxy"},` + app + `,` + db + `]`,
			`containers[name=proxy]: <none> → {"name":"proxy"}`,
		},
		"a removal and an edit": {
			`"containers":[{"name":"proxy"},` + app + `]`, `"containers":[{"name":"app","image":"a:2"}]`,
			`containers[name=proxy]: {"name":"proxy"} → <none>; containers[name=app].image: a:1 → a:2`,
		},
		"another order": {
			`"initContainers":[` + app + `,` + db + `]`, `"initContainers":[` + db + `,` + app + `]`,
			`initContainers (order): ["name=app","name=db"] → ["name=db","name=app"]`,
		},
		"a key of two members": {
			`"ports":[{"port":53,"protocol":"UDP"}]`, `"ports":[{"port":53,"protocol":"TCP"},{"port":53,"protocol":"UDP"}]`,
			`ports[port=53,protocol=TCP]: <none> → {"port":53,"protocol":"TCP"}`,
		},
		"the key of a custom resource": {
			managed + `,"rules":[{"host":"a","to":1}]`, managed + `,"rules":[{"host":"b"},{"host":"a","to":2}]`,
			`rules[host=b]: <none> → {"host":"b"}; rules[host=a].to: 1 → 2`,
		},
		"a key that repeats":     {`"env":[{"name":"a","value":"1"},{"name":"a"}]`, `"env":[{"name":"a","value":"2"},{"name":"a"}]`, `env[0].value: 1 → 2`},
		"no key":                 {`"args":["a","b","c"]`, `"args":["a","x","b","c"]`, `args[1]: <none> → x`},
		"absent, null and empty": {`"a":null,"b":{},"c":[]`, `"b":null,"d":{"e":[]}`, ``},
		"another type":           {`"a":{"b":1}`, `"a":"b c"`, `a: {"b":1} → "b c"`},
		"bookkeeping":            {`"metadata":{"generation":1,"resourceVersion":"1"}`, `"metadata":{"generation":2,"resourceVersion":"2"}`, ``},
		"control characters":     {`"a":1`, `"a":"\u001b[2J","b\n":{"c":["\u202e"]}`, `a: 1 → "\x1b[2J"; "['b\n'].c[0]": <none> → "\u202e"`},
	} {
		if got := lines(must.Get(diff.Between(parse("{"+c.old+"}"), parse("{"+c.now+"}")))); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestTheMergeKeysAreThoseInTheTagsOfTheAPITypes(t *testing.T) {
	seen, checked := map[reflect.Type]bool{}, 0
	var visit func(reflect.Type)
	visit = func(of reflect.Type) {
		for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
			of = of.Elem()
		}
		if of.Kind() != reflect.Struct || seen[of] {
			return
		}
		seen[of] = true
		for field := range of.Fields() {
			visit(field.Type)
			if key := field.Tag.Get("patchMergeKey"); key != "" {
				list, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				changes := must.Get(diff.Between(parse("{}"), parse(fmt.Sprintf(`{%q:[{"name":"x",%q:"a"}]}`, list, key))))
				checked++
				if changes[0].Path != list+"["+key+"=a]" {
					t.Errorf("%s.%s has the merge key %s, but its path is %s", of, list, key, changes[0].Path)
				}
			}
		}
	}
	visit(reflect.TypeFor[struct {
		corev1.Pod
		Node    corev1.Node
		Service corev1.Service
		Set     appsv1.StatefulSet
	}]())
	if checked < 20 {
		t.Errorf("only %d lists were found", checked)
	}
}

func TestTheWriterIsNamedOnlyWhereTheManagedFieldsTell(t *testing.T) {
	entry := func(name string, second int, fields string) string {
		when := fmt.Sprintf(`"time":"2026-01-01T00:00:%02dZ",`, second)
		if second == 0 {
			when = ""
		}
		return fmt.Sprintf(`{"manager":%q,%s"fieldsV1":{"f:spec":%s}}`, name, when, fields)
	}
	state := func(spec string, entries ...string) string {
		return `{"spec":` + spec + `,"metadata":{"managedFields":[` + strings.Join(entries, ",") + `]}}`
	}
	const n, other, list = `{"f:n":{}}`, `{"f:other":{}}`, `{"f:list":{}}`
	one := state(`{"n":1}`, entry("a", 1, n), entry("b", 1, other))
	for name, c := range map[string]struct{ old, now, want string }{
		"a new owner":           {one, state(`{"n":2}`, entry("b", 1, `{"f:n":{},"f:other":{}}`)), "b"},
		"twice in one second":   {one, state(`{"n":2}`, entry("a", 1, n), entry("b", 1, other)), "a"},
		"two writes in a gap":   {one, state(`{"n":2,"other":1}`, entry("a", 2, n), entry("b", 3, other)), "a b"},
		"a webhook's change":    {one, state(`{"n":2,"other":1}`, entry("a", 1, n), entry("b", 3, other)), "- b"},
		"two owners":            {one, state(`{"n":2}`, entry("a", 2, n), entry("b", 3, n)), "-"},
		"a removed field":       {one, state(`{}`, entry("a", 2, `{}`), entry("b", 1, other)), "-"},
		"a field without owner": {one, state(`{"n":1,"x":1}`, entry("a", 2, n)), "-"},
		"a made-up manager":     {one, state(`{"n":2}`, entry("before-first-apply", 2, n)), "-"},
		"no managed fields":     {`{"n":1}`, `{"n":2}`, "-"},
		"no time":               {state(`{"n":1}`, entry("a", 0, n)), state(`{"n":2}`, entry("a", 0, n), entry("b", 1, other)), "a"},
		"an atomic list":        {state(`{"list":[{"x":1}]}`), state(`{"list":[{"x":2}]}`, entry("a", 1, list)), "a"},
		"a member of a set":     {state(`{}`), state(`{"list":["x"]}`, entry("a", 1, `{"f:list":{".":{}}}`), entry("b", 1, `{"f:list":{"v:\"x\"":{}}}`)), "b"},
		"in an empty struct":    {state(`{}`), state(`{"s":{"x":1}}`, entry("a", 1, `{"f:s":{}}`), entry("b", 1, `{"f:s":{"f:x":{}}}`)), "b"},
	} {
		var got []string
		for _, change := range must.Get(diff.Between(parse(c.old), parse(c.now))) {
			if change.Writer == "" {
				change.Writer = "-"
			}
			got = append(got, change.Writer)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %s", name, got, c.want)
		}
	}
}

func TestAFilterChoosesByPath(t *testing.T) {
	old := parse(`{"metadata":{"generation":1},"a":{"x.y":1},"list":[{"name":"p","v":1,"w":1}],"t":{"u":1}}`)
	now := parse(`{"metadata":{"generation":2},"a":{"x.y":2},"list":[{"name":"q","v":5},{"name":"p","v":2,"w":2}],"t":1}`)
	for _, c := range []struct{ only, ignore, want string }{
		{"", "", "a['x.y'] list[name=q] list[name=p].v list[name=p].w t"},
		{"", "a.x.y list.w t", "list[name=q] list[name=p].v"},
		{"", "a['x.y'] list[name=q] list[name=p].v list[name=p].w t", ""},
		{"list.v", "", "list[name=q].v list[name=p].v"},
		{"list", "list[*].v list[0]", "list[name=p].w"},
		{"list[name=p,v=2].w,a", "", "a['x.y'] list[name=p].w"},
		{"list[0].v", "", "list[0].v"},
		{"t.u a.x.y.z", "", "t.u"},
		{"metadata", "", ""},
		{"metadata.generation", "", "metadata.generation"},
	} {
		var got []string
		for _, change := range must.Get(must.Get(diff.NewFilter(strings.Fields(c.only), strings.Fields(c.ignore))).Between(old, now)) {
			got = append(got, change.Path)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("only %q, ignoring %q: got %q, want %s", c.only, c.ignore, got, c.want)
		}
	}
	for _, path := range []string{"", "a[", "a[b]", "a..b"} {
		if _, err := diff.NewFilter(nil, []string{path}); err == nil {
			t.Errorf("%q is accepted", path)
		}
	}
}

func TestAChangeOfASecretHoldsNoValue(t *testing.T) {
	secret := func(value string) *corev1.Secret {
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"v": value[6:]}, Annotations: map[string]string{"copy": value}},
			StringData: map[string]string{"k": value},
		}
	}
	changes := must.Get(diff.Between(secret("hunter1"), secret("hunter2")))
	if want := "metadata.annotations.copy (hidden), metadata.labels.v: 1 → 2, stringData.k (hidden)"; changes.String() != want {
		t.Errorf("got %s, want %s", changes, want)
	}
	for _, c := range changes {
		if c.Hidden && (c.Old != nil || c.New != nil) {
			t.Errorf("%s has its values", c.Path)
		}
	}
	var none *corev1.ConfigMap
	if got := must.Get(diff.Between(none, &corev1.ConfigMap{Data: map[string]string{"k": "v"}})).String(); got != "data.k: <none> → v" {
		t.Errorf("a new ConfigMap gives %s", got)
	}
}

func TestTheCostIsLinearInTheDepth(t *testing.T) {
	allocated := func(depth int) uint64 {
		nested := func(value int64) *unstructured.Unstructured {
			var inner map[string]any
			for range depth { // every level changes
				inner = map[string]any{strings.Repeat("k", 50): inner, "v": value}
			}
			return &unstructured.Unstructured{Object: inner}
		}
		old, now := nested(1), nested(2)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		text := must.Get(diff.Between(old, now)).String()
		runtime.ReadMemStats(&after)
		if !strings.Contains(text, "kkk.v: 1 → 2") || !strings.HasSuffix(text, fmt.Sprintf("and %d more", depth-6)) || len(text) > 3000 {
			t.Errorf("got %s", text)
		}
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(900), allocated(9000); large > 20*small {
		t.Errorf("ten times the depth takes %d bytes in place of %d", large, small)
	}
}

func FuzzAnyObjectsAndPathsGiveOneLineWithoutAPanic(f *testing.F) {
	const managed = `"metadata":{"managedFields":[{"manager":"m","fieldsV1":{"f:a":{"k:{\"k\":1}":{".":{}}}}}]}`
	f.Add(`{"a":[{"k":1},{"k":2}],"b":[1,[2]]}`, `{"a":[{"k":2},{"k":1,"v":null}],`+managed+`}`, "a[k=1].v", "b[0]")
	f.Add(`{"kind":"Secret","labels":{"a":1}}`, `{"type":[1]}`, "", "['x']")
	f.Fuzz(func(t *testing.T, oldText, nowText, only, ignore string) {
		var old, now unstructured.Unstructured
		filter, err := diff.NewFilter(strings.Fields(only), strings.Fields(ignore))
		if err != nil || utiljson.Unmarshal([]byte(oldText), &old.Object) != nil || utiljson.Unmarshal([]byte(nowText), &now.Object) != nil {
			return
		}
		if text := must.Get(filter.Between(&old, &now)).String(); strings.ContainsAny(text, "\n\x1b") {
			t.Errorf("got %q", text)
		}
		if changes := must.Get(filter.Between(&now, &now)); len(changes) > 0 {
			t.Errorf("an object differs from itself: %s", changes)
		}
	})
}
