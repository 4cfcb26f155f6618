package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubestream/kubestream/test/rig/must"
)

const mapInJSON = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}`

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
		if got := strings.NewReplacer("configmap/", "", " condition met (assumed: it exists)\n", "").Replace(wait(args).exits(exitOK).out.String()); got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
	wait("-f DIR -n dev").exits(exitFailure).await("  configmap/a in dev: it does not exist", 1)
	wait("-f DIR --context dev").exits(exitFailure).await("  configmap/a in dev: it does not exist", 1)
	wait("-f DIR -f DIR/deeper/empty").fails(exitFailure, "empty has no objects")
	wait("-f DIR/blank.yaml --for delete").fails(exitFailure, "blank.yaml has no objects")
	wait("-f DIR/nope.yaml").fails(exitFailure, "nope.yaml")
	wait("-f DIR --for rollout").fails(exitUsage, "not ConfigMap")
	must.OK(t, os.WriteFile(filepath.Join(dir, "deeper", "kustomization.yaml"), []byte("resources: [c.yaml]"), 0o600))
	wait("-f DIR/deeper").fails(exitFailure, "kubectl kustomize "+filepath.Join(dir, "deeper"))
	wait("-f DIR").exits(exitOK)
}

func TestATimeoutEndsTheWaitForAPipeThatStaysOpen(t *testing.T) {
	t.Parallel()
	pipe, writer := io.Pipe()
	defer writer.Close()
	start(t, "wait -f - --timeout 100ms", func(c *console) { c.in = pipe }).fails(exitFailure, "timed out", "manifest")
}
