//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubestream/kubestream/test/rig/must"
)

// script writes a program for --exec, and returns its path. It runs in its own folder.
func script(t *testing.T, body string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	must.OK(t, os.WriteFile(path, []byte("cd \"$(dirname \"$0\")\"\n"+body), 0o600))
	return path
}

// startExec runs a script through sh, since a file that was written a moment ago may be busy.
func (c *cluster) startExec(args, script string) *process {
	return start(c.t, args+" --kubeconfig "+c.kubeconfig+" --exec sh -- "+script)
}

func TestExecGetsEachChangeUntilItSucceeds(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "$(touch injected)"), configMap("b", "1"))
	program := script(t, `if [ ! -e failed ]; then touch failed; exit 3; fi; cat; echo "got $1" >&2`)
	p := c.startExec("watch cm", program+" $HOME;x").await("got $HOME;x", 2)
	c.remove(configMap("a", ""))
	p.await("got $HOME;x", 3).stop().printed("ADDED a, ADDED b, DELETED a removed")
	contains(t, p.err.String(), "sh failed for added prod/a: exit status 3; trying again")
	contains(t, p.out.String(), "$(touch injected)")
}

func TestAChangeIsFinishedOnlyOnceTheProgramHasSucceeded(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "1"), configMap("b", "1"), configMap("c", "1"))
	args := "watch cm --checkpoint " + filepath.Join(t.TempDir(), "state")
	c.startExec(args, script(t, `grep -v '"name":"b"'`)).await("trying again", 1).stop().printed("ADDED a")

	// This one is still running at the interrupt, and is allowed to finish.
	slow := script(t, `echo started >&2; while [ ! -e go ]; do sleep 0.05; done; cat`)
	p := c.startExec(args, slow).await("started", 1)
	p.interrupt()
	must.OK(t, os.WriteFile(filepath.Join(filepath.Dir(slow), "go"), nil, 0o600))
	p.exits(exitOK).printed("ADDED b")

	c.startExec(args, script(t, "cat")).await("ADDED", 1).stop().printed("ADDED c")
}

func TestFromNowLeavesOutWhatExists(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "1"))
	args := "watch cm -o json --from-now --checkpoint " + filepath.Join(t.TempDir(), "state")
	c.start(args).await("SYNCED", 1).stop().printed("SYNCED")
	c.put(configMap("b", "1"))
	c.start(args).await("SYNCED", 1).stop().printed("ADDED b, SYNCED resumed")
}

func TestMistakesInDeliveryAreUsageErrors(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--exec ./absent":   "no such file",
		"--exec=":           "--exec",
		"--exec sh -o text": "always gives JSON",
		"--from-now":        "needs --checkpoint",
	} {
		start(t, "watch cm "+args).fails(exitUsage, want)
	}
	if err := checkProgram("curl -d @-"); err == nil || !strings.Contains(err.Error(), "after --") {
		t.Errorf("got %v", err)
	}
}

// dyingReader is a pipe whose reader goes away without reading what has been written.
type dyingReader struct{ written chan struct{} }

func (r dyingReader) Write(p []byte) (int, error) {
	close(r.written)
	return len(p), nil
}

func TestAClosedPipeSavesNothingMoreAndIsAFailure(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "1"), configMap("b", "1"))
	args := "watch cm --checkpoint " + filepath.Join(t.TempDir(), "state")
	pipe := dyingReader{make(chan struct{})}
	start(t, args+" --kubeconfig "+c.kubeconfig, func(c *console) {
		c.out = pipe
		c.awaitHangUp = func() bool { <-pipe.written; return true }
	}).fails(exitFailure, "use --exec")
	c.start(args+" -o json").await("SYNCED", 1).stop().printed("ADDED a+, ADDED b, SYNCED resumed")
}
