package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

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
var manifests = map[string]string{
	mapInYAML: "[configmap/a]",
	"\ufeff" + strings.ReplaceAll(mapInYAML, "\n", "\r\n"): "[configmap/a]",
	utf16(mapInYAML):             "[configmap/a]",
	utf16(mapInJSON + mapInJSON): "[configmap/a configmap/a]",
	"---\n# Source: empty.yaml\n---\n" + mapInYAML + "  namespace: dev\n--- # next\n" + mapInJSON + "\n...\n": "[configmap/a in dev configmap/a]",
	`{"apiVersion": "v1", "kind": "List", "items": [` + mapInJSON + `], "note": "\ud83d\ude00"}`:              "[configmap/a]",
	"{apiVersion: apps/v1, kind: DeploymentList, items: [{metadata: {name: web}}]}":                           "[deployment.apps/web]",
	"{apiVersion: example.com/v1, kind: AllowList, metadata: {name: a}}":                                      "[allowlist.example.com/a]",
	"base: &base {name: a}\napiVersion: v1\nkind: Secret\nmetadata: {<<: *base}":                              "[secret/a]",

	"":                 "standard input has no objects",
	"---\n# nothing\n": "standard input has no objects",
	"{apiVersion: v1, kind: List, items: []}":                       "standard input has no objects",
	mapInYAML + "---\nError: no such chart\n":                       "standard input: line 6: the object has no kind",
	mapInYAML + "---\nhunter2\n":                                    "standard input: line 6: the document is not",
	mapInYAML + "---\nkind: Job\n":                                  "standard input: line 6: the Job has no valid apiVersion",
	mapInYAML + "\tdata: x\n":                                       "standard input: line 4: found a tab",
	mapInYAML + mapInYAML:                                           `standard input: line 5: mapping key "apiVersion" already defined at line 1`,
	mapInYAML + "  namespace: {{ .Values.ns }}\n":                   "standard input: line 5: the object's apiVersion, kind, metadata or items",
	mapInYAML + "  namespace: ../x\n":                               `standard input: line 1: "../x" is not the name of a namespace`,
	"apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: a-}": "standard input: line 1: the Job has no metadata.name",
	"kind: List\nitems: [" + mapInJSON + ", {}]":                    "standard input: line 1: item 2 of the list: the object has no kind",
	"```yaml\n" + mapInYAML:                                         "standard input: found character that cannot start any token; document 1 is",
	"{apiVersion: v1, kind: LIST, items: []}":                       `standard input: line 1: the object has items, but its kind "LIST"`,
	`{apiVersion: v1, kind: Pod, metadata: {name: "a\n"}}`:          `standard input: line 1: the name "a\n" has a control`,
	"&a {kind: List, items: [*a]}":                                  "standard input: line 1: ",
	mapInJSON + "\n{\n  \"kind\": \"Job\"\n  \"apiVersion\"":        "standard input: line 4: invalid character",
	mapInJSON + "\n{\n  \"kind\": \"Job\",":                         "standard input: line 3: unexpected EOF",
}

func TestAManifestGivesItsObjectsOrAnErrorWithItsPosition(t *testing.T) {
	t.Parallel()
	for text, want := range manifests {
		refs, err := readManifests([]string{"-"}, false, strings.NewReader(text))
		got := fmt.Sprint(refs)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func FuzzAManifestIsRefusedOrNamesItsObjects(f *testing.F) {
	for text := range manifests {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		refs, err := readManifests([]string{"-"}, false, strings.NewReader(text))
		if (err == nil) != (len(refs) > 0) {
			t.Errorf("got %v and %v", refs, err)
		}
		for _, ref := range refs {
			if ref.APIVersion == "" || ref.Kind == "" || ref.Name == "" {
				t.Errorf("got %#v", ref)
			}
		}
	})
}

func TestFilesFoldersAndNamespacesAreTakenAsByKubectl(t *testing.T) {
	t.Parallel()
	c, dir := newCluster(t), t.TempDir()
	must.OK(t, os.MkdirAll(filepath.Join(dir, "deeper", "empty"), 0o700))
	for name, text := range map[string]string{
		"a.json": mapInJSON, "README.md": "# no manifest", "blank.yaml": "",
		"b.yml":         "{apiVersion: v1, kind: ConfigMap, metadata: {name: b, namespace: prod}}",
		"deeper/c.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}",
	} {
		must.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	c.put(configMap("a", ""), configMap("b", ""), configMap("c", ""))
	wait := func(args string) *process { return c.start("wait --timeout 0 " + strings.ReplaceAll(args, "DIR", dir)) }

	for args, want := range map[string]string{
		"-f DIR": "ab", "-R -f DIR": "abc", "-f DIR/deeper -f DIR/a.json -f DIR/a.json": "ca", "-f DIR/*.yml": "b", "-f DIR/b.yml -n dev": "b", "cm/c -f DIR/b.yml": "cb",
	} {
		if got := strings.NewReplacer("configmap/", "", " condition met\n", "").Replace(wait(args).exits(exitOK).out.String()); got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
	wait("-f DIR -n dev").exits(exitFailure).await("  configmap/a in dev: it does not exist", 1)
	wait("-f DIR --context dev").exits(exitFailure).await("  configmap/a in dev: it does not exist", 1)
	wait("-f DIR -f DIR/deeper/empty").fails(exitFailure, "empty has no objects")
	wait("-f DIR/blank.yaml --for delete").fails(exitFailure, "blank.yaml has no objects")
	wait("-f DIR/nope.yaml").fails(exitFailure, "nope.yaml")
	wait("-f DIR --for rollout").fails(exitUsage, "not ConfigMap")
}

func TestATimeoutEndsTheWaitForAPipeThatStaysOpen(t *testing.T) {
	t.Parallel()
	pipe, writer := io.Pipe()
	defer writer.Close()
	start(t, "wait -f - --timeout 100ms", func(c *console) { c.in = pipe }).fails(exitFailure, "timed out", "manifest")
}
