package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestMistakesGetAStatusAndAReason(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{nil, 2, "--node is required"},
		{[]string{"--node", "a,b=c"}, 2, "not a valid name"},
		{[]string{"--node", "a", "b"}, 2, "unexpected argument"},
		{[]string{"--nod"}, 2, "not defined"},
		{[]string{"--help"}, 0, "-dir folder"},
		{[]string{"--node", "a"}, 1, "load kubeconfig"},
	} {
		var stderr strings.Builder
		status := run(t.Context(), append([]string{"--kubeconfig", missing}, c.args...), &stderr)
		if status != c.status || !strings.Contains(stderr.String(), c.want) {
			t.Errorf("%q: status %d and %q, want %d and %q", c.args, status, &stderr, c.status, c.want)
		}
	}
}

func TestTheCommandMirrorsUntilItIsInterrupted(t *testing.T) {
	r := newRig(t)
	r.StartCommand(run, "--node", r.node, "--dir", r.dir)
	r.awaitHeld(r.create("a"))

	p := r.inFolder("a")
	exit(p)
	edited, err := json.Marshal(p)
	r.Must(err)
	r.writeFile(r.node+"_a.json", string(edited))
	r.awaitPhase("a", corev1.PodFailed)
}

func TestWithoutRightsTheCommandFailsAndDeletesNothing(t *testing.T) {
	r := newRig(t)
	r.Must(r.write(r.create("a")))
	var stderr strings.Builder
	status := run(t.Context(), []string{"--node", r.node, "--dir", r.dir, "--kubeconfig", r.Plane.NobodyKubeconfig()}, &stderr)
	if status != 1 || !strings.Contains(stderr.String(), "forbidden") || r.inFolder("a") == nil {
		t.Errorf("status %d and %q, and the folder has %v", status, &stderr, r.inFolder("a"))
	}
}
