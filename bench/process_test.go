//go:build linux

package bench_test

import (
	"bufio"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/test/rig/must"
)

// BenchmarkProcess runs small, stripped programs through a first sync and a flood of updates,
// and gives what a user sees of each: its CPU time, its peak of resident memory and its size.
func BenchmarkProcess(b *testing.B) {
	folder := b.TempDir()
	build := exec.CommandContext(b.Context(), "go", "build", "-ldflags=-s -w", "-o", folder, "./internal/programs/...")
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	commands := map[string][]string{
		"informer": {"informer"}, "kubestream": {"ready"}, "kubestream-whole": {"whole"},
		"stock": {"operator"}, "kubestream-bridge": {"operator", "-bridge"},
	}
	server := servers(b)(b, scenario{}.spec(*podCount))
	measure := func(tb testing.TB, c contestant) figures {
		return runProgram(tb, server, filepath.Join(folder, commands[c.name][0]), commands[c.name][1:])
	}
	b.Run("job=pods", func(b *testing.B) {
		compare(b, []contestant{{name: "informer"}, {name: "kubestream"}, {name: "kubestream-whole"}}, measure)
	})
	b.Run("job=operator", func(b *testing.B) {
		compare(b, []contestant{{name: "stock"}, {name: "kubestream-bridge"}}, measure)
	})
}

func runProgram(tb testing.TB, server *workload.Server, program string, args []string) figures {
	_, err := server.Do(workload.Reset)
	must.OK(tb, err)
	cmd := exec.CommandContext(tb.Context(), program, args...)
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + writeKubeconfig(tb, server)}, os.Stderr
	output, err := cmd.StdoutPipe()
	must.OK(tb, err)
	must.OK(tb, cmd.Start())

	var (
		printed view
		reader  sync.WaitGroup
	)
	reader.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			words := strings.Fields(lines.Text())
			printed.change(words[1], netip.MustParseAddr(strings.Trim(words[2], "[]")), words[0] == "added")
		}
	})
	const anyFrames = 1 // only the floor counts frames
	printed.await(tb, server.Listed, anyFrames)
	_, err = server.Do(workload.Churn)
	must.OK(tb, err)
	printed.await(tb, server.Churned, anyFrames)

	peak := peakResident(tb, cmd.Process.Pid)
	must.OK(tb, cmd.Process.Kill())
	reader.Wait()
	_ = cmd.Wait() // it reports the kill
	file, err := os.Stat(program)
	must.OK(tb, err)
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return figures{"cpu-s": cpu.Seconds(), "peak-MB": peak / 1e6, "size-MB": float64(file.Size()) / 1e6}
}

func writeKubeconfig(tb testing.TB, server *workload.Server) string {
	path, cfg := filepath.Join(tb.TempDir(), "kubeconfig"), server.Config()
	must.OK(tb, clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"bench": {Server: cfg.Host, CertificateAuthorityData: cfg.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"bench": {Token: "unchecked"}},
		Contexts:       map[string]*api.Context{"bench": {Cluster: "bench", AuthInfo: "bench"}},
		CurrentContext: "bench",
	}, path))
	return path
}

// peakResident does not use the child's rusage, whose peak starts at that of its parent.
func peakResident(tb testing.TB, pid int) (bytes float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must.OK(tb, err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(line, &bytes)
	must.OK(tb, err)
	return bytes * 1024
}
