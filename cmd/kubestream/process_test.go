//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubestream/kubestream/test/rig/must"
)

// spawn starts the program, and returns once it has written something.
func spawn(t *testing.T, args string) (cmd *exec.Cmd, stdout io.Closer) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd = exec.CommandContext(ctx, os.Args[0], strings.Fields(args)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), t.Output()
	out, err := cmd.StdoutPipe()
	must.OK(t, err)
	must.OK(t, cmd.Start())
	_, err = bufio.NewReader(out).ReadByte()
	must.OK(t, err)
	return cmd, out
}

func TestAnInterruptOrAClosedPipeExitsWith0(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, end := range []func(*exec.Cmd, io.Closer){
		func(cmd *exec.Cmd, _ io.Closer) { must.OK(t, cmd.Process.Signal(os.Interrupt)) },
		func(_ *exec.Cmd, stdout io.Closer) { must.OK(t, stdout.Close()) }, // no event follows
	} {
		cmd, stdout := spawn(t, "watch cm --kubeconfig "+c.kubeconfig)
		end(cmd, stdout)
		must.OK(t, cmd.Wait())
	}
}

func TestAnInterruptSavesTheCheckpoint(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", "1"))
	args := "watch cm --checkpoint " + filepath.Join(t.TempDir(), "state")
	cmd, _ := spawn(t, args+" --kubeconfig "+c.kubeconfig)
	must.OK(t, cmd.Process.Signal(os.Interrupt))
	must.OK(t, cmd.Wait())
	c.start(args+" -o json").await("SYNCED", 1).stop().printed("SYNCED resumed")
}

func TestAnInterruptEndsTheProgramWhileNobodyReadsItsOutput(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.put(configMap("a", strings.Repeat("x", 1<<20)))
	cmd, _ := spawn(t, "watch cm -o json --kubeconfig "+c.kubeconfig)
	must.OK(t, cmd.Process.Signal(os.Interrupt))
	must.OK(t, cmd.Wait())
}

// withPlugin returns a kubeconfig whose exec plugin runs a shell command, and then gives the token "fresh".
func withPlugin(t *testing.T, c *cluster, script string) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(c.kubeconfig)
	must.OK(t, err)
	const version = "client.authentication.k8s.io/v1"
	config.Contexts["prod"].AuthInfo = "me"
	config.AuthInfos["me"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "sh",
		Args: []string{"-c", fmt.Sprintf(`token=fresh; %s; echo '{"apiVersion":%q,"kind":"ExecCredential","status":{"token":"'$token'"}}'`, script, version)},
	}}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must.OK(t, clientcmd.WriteToFile(*config, path))
	c.SetToken("fresh")
	return " --kubeconfig " + path
}

func TestALoginMayBeSlowOrNeedASecondTry(t *testing.T) {
	t.Parallel()
	c, flag := newCluster(t), filepath.Join(t.TempDir(), "used")
	slow := start(t, "wait cm --for delete"+withPlugin(t, c, fmt.Sprint("sleep ", serverTimeout.Seconds()+2)))
	start(t, "wait cm --for delete"+withPlugin(t, c, fmt.Sprintf("[ -e %s ] || { touch %[1]s; token=revoked; }", flag))).exits(exitOK)
	start(t, "wait cm --for delete"+withPlugin(t, c, "exit 3")).fails(exitFailure, "exit code 3", "exec plugin")
	slow.exits(exitOK).await("still trying: the login has not finished", 1)
}

func TestATimeoutAndSignalsEndAWaitWhileAPluginHangs(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for signal, want := range map[os.Signal]int{nil: exitFailure, os.Interrupt: exitInterrupted, syscall.SIGTERM: exitTerminated} {
		// The plugin's own child holds standard error open too, and Wait returns only when nobody does.
		started := filepath.Join(t.TempDir(), "started")
		args := "wait deploy/web --for rollout" + withPlugin(t, c, "touch "+started+"; sleep 100")
		if signal == nil {
			args += " --timeout 2s"
		}
		var output buffer
		cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(args)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), &output
		cmd.WaitDelay = patience / 2
		must.OK(t, cmd.Start())
		begun := time.Now()
		if signal != nil {
			for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
				if _, err := os.Stat(started); err == nil {
					break
				}
			}
			must.OK(t, cmd.Process.Signal(signal))
		}
		if exit, ok := errors.AsType[*exec.ExitError](cmd.Wait()); !ok || exit.ExitCode() != want {
			t.Errorf("%v: got %v, want exit status %d", signal, cmd.ProcessState, want)
		}
		if time.Since(begun) >= cmd.WaitDelay {
			t.Errorf("%v: the plugin has outlived the program", signal)
		}
		contains(t, output.String(), `the exec plugin "sh" is still running`)
	}
}

func TestAChildThatTheShellLeftUsIsNotTakenForAPlugin(t *testing.T) {
	t.Parallel()
	// The child writes only after the program has ended.
	const script = `(while kill -0 $$ 2>/dev/null; do sleep 0.1; done; echo survived) & exec "$0" --version`
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, os.Args[0])
	cmd.Env = append(os.Environ(), asProgram+"=1")
	output, err := cmd.Output()
	must.OK(t, err)
	contains(t, string(output), "survived")
}
