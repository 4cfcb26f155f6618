//go:build unix

package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// spawn starts the program, and returns once it has written something.
func spawn(t *testing.T, args string) (cmd *exec.Cmd, stdout io.Closer) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd = exec.CommandContext(ctx, os.Args[0], strings.Fields(args)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), t.Output()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = bufio.NewReader(out).ReadByte()
	must(t, err)
	return cmd, out
}

func TestAnInterruptOrAClosedPipeExitsWith0AndSaves(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, end := range []func(*exec.Cmd, io.Closer){
		func(cmd *exec.Cmd, _ io.Closer) { must(t, cmd.Process.Signal(os.Interrupt)) },
		func(_ *exec.Cmd, stdout io.Closer) { must(t, stdout.Close()); c.put(configMap("a", "1")) },
	} {
		file := filepath.Join(t.TempDir(), "state")
		cmd, stdout := spawn(t, "watch cm --checkpoint "+file+" --kubeconfig "+c.kubeconfig)
		end(cmd, stdout)
		must(t, cmd.Wait())
		_, err := os.Stat(file)
		must(t, err)
	}
}

func TestAnInterruptEndsTheProgramWhileNobodyReadsItsOutput(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", strings.Repeat("x", 1<<20)))
	cmd, _ := spawn(t, "watch cm -o json --kubeconfig "+c.kubeconfig)
	must(t, cmd.Process.Signal(os.Interrupt))
	must(t, cmd.Wait())
}
