package readiness_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kubestream/kubestream/stream/readiness"
	"github.com/kubestream/kubestream/test/rig/must"
)

const (
	mapInYAML = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"
	mapInJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}`
)

func utf16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

// manifests has the objects of each text, or the start of its error.
var manifests = [][2]string{
	{mapInYAML, "[configmap/a]"},
	{"\ufeff" + strings.ReplaceAll(mapInYAML, "\n", "\r\n"), "[configmap/a]"},
	{strings.ReplaceAll(mapInYAML+"---\n"+mapInYAML, "\n", "\r"), "[configmap/a configmap/a]"},
	{utf16(mapInYAML), "[configmap/a]"},
	{utf16(mapInJSON + mapInJSON), "[configmap/a configmap/a]"},
	{"---\n# Source: empty.yaml\n---\n" + mapInYAML + "  namespace: dev\n--- # next\n" + mapInJSON + "\n", "[configmap/a in dev configmap/a]"},
	{`{"apiVersion": "v1", "kind": "List", "items": [` + mapInJSON + `], "note": "\ud83d\ude00"}`, "[configmap/a]"},
	{"{apiVersion: apps/v1, kind: DeploymentList, items: [{metadata: {name: web}}]}", "[deployment.apps/web]"},
	{"{apiVersion: example.com/v1, kind: AllowList, metadata: {name: a}, spec: 7}", "[allowlist.example.com/a]"},
	{"base: &base {name: a}\napiVersion: v1\nkind: Secret\nmetadata: {<<: *base}", "[secret/a]"},
	{mapInYAML + "  annotations: {a: b}\n  annotations: {c: d}\n  name: b\n", "[configmap/b]"},
	{mapInYAML + "data: {1: one, yes: two}\n...\n", "[configmap/a]"},
	{"", "[]"},
	{"{apiVersion: v1, kind: List, items: []}", "[]"},

	{mapInYAML + "---\n# note\nError: no such chart\n", "line 7: the object has no kind"},
	{mapInYAML + "---\nhunter2\n", "line 6: the document is not"},
	{mapInYAML + "--- hunter2\n", "line 5: only a comment"},
	{"---\n" + mapInYAML + "---\nkind: Job\n", "line 7: the Job has no valid apiVersion"},
	{mapInYAML + "---\n" + mapInYAML + "\tdata: x\n", "line 10: it is not valid YAML: found a tab"},
	{mapInYAML + "stringData:\n  password: *hunter2\n", "line 6: it is not valid YAML: put the value in quotes"},
	{mapInYAML + "stringData:\n  password: !!int hunter2\n", "line 1: the document is not valid YAML"},
	{mapInYAML + "  namespace: {{ hunter2 }}\n", "line 1: the document is not valid YAML"},
	{mapInYAML + "  namespace: [hunter2]\n", "line 1: the object's apiVersion, kind, metadata or items"},
	{mapInYAML + "  namespace: ../x\n", `line 1: "../x" is not the name of a namespace`},
	{"apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: a-}", "line 1: the Job has no metadata.name"},
	{"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization", "line 1: it is an input of kustomize"},
	{"kind: List\nitems: [" + mapInJSON + ", {}]", "line 1: item 2 of the list: the object has no kind"},
	{`{apiVersion: v1, kind: Pod, metadata: {name: "a\n"}}`, `line 1: the name "a\n" has a control`},
	{"&a {kind: List, items: [*a]}", "line 1: "},
	{mapInJSON + "\n{\n  \"kind\": \"Job\"\n  hunter2", "line 4: it is not valid JSON"},
	{mapInJSON + "{}", "line 1: object 2: the object has no kind"},
}

func readManifest(text string) string {
	refs, err := readiness.ReadManifest(strings.NewReader(text))
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(refs)
}

func TestAManifestGivesItsObjectsOrAnErrorWithItsPosition(t *testing.T) {
	for _, c := range manifests {
		if got := readManifest(c[0]); !strings.HasPrefix(got, c[1]) || strings.Contains(got, "hunter2") {
			t.Errorf("%q:\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestHooksAreOptionalAndJobsWithATTLExpire(t *testing.T) {
	refs := must.Get(readiness.ReadManifest(strings.NewReader(`kind: List
items:
- {apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {helm.sh/hook: test}}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: b}, spec: {ttlSecondsAfterFinished: 0}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: c}}`)))
	for i, want := range [][2]bool{{true, false}, {false, true}, {false, false}} {
		if got := [2]bool{refs[i].Optional, refs[i].Expires}; got != want {
			t.Errorf("%v: got %v, want %v", refs[i], got, want)
		}
	}
}

func TestAManifestThatWouldTakeTooMuchMemoryIsRefused(t *testing.T) {
	var keys strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&keys, "  key%d: x\n", i)
	}
	dense := "[" + strings.Repeat("1,", 600_000) + "1]"
	for name, c := range map[string][2]string{
		"many keys":       {mapInYAML + keys.String(), "[configmap/a]"},
		"dense YAML":      {mapInYAML + "data: " + dense, "line 1: the document has more than"},
		"dense flow YAML": {"{data: " + dense + "}", "line 1: the document has more than"},
		"dense JSON":      {strings.TrimSuffix(mapInJSON, "}") + `, "data": ` + dense + "}", "[configmap/a]"},
		"aliases":         {mapInYAML + "a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "line 1: its aliases"},
	} {
		if got := readManifest(c[0]); !strings.HasPrefix(got, c[1]) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func FuzzAManifestIsRefusedOrNamesItsObjects(f *testing.F) {
	for _, c := range manifests {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		refs, err := readiness.ReadManifest(strings.NewReader(text))
		if err != nil && refs != nil {
			t.Errorf("got %v and %v", refs, err)
		}
		for _, ref := range refs {
			if ref.APIVersion == "" || ref.Kind == "" || ref.Name == "" {
				t.Errorf("got %#v", ref)
			}
		}
	})
}
