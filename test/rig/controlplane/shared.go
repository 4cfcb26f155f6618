package controlplane

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kubestream/kubestream/test/rig/must"
)

const (
	assetsVariable  = "KUBEBUILDER_ASSETS"
	requireVariable = "KUBESTREAM_REQUIRE_CONTROLPLANE"
)

// Shared is a control plane for all the tests of a package. It starts when the
// first test asks for it. The zero value is ready for use.
type Shared struct {
	Options Options

	mu      sync.Mutex
	cp      *ControlPlane
	err     error
	skipped []string
}

// Get returns the running control plane, or skips the test if there is none.
func (s *Shared) Get(tb testing.TB) *ControlPlane {
	tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := findAssets(); err != nil && !required() {
		if name, _, _ := strings.Cut(tb.Name(), "/"); !slices.Contains(s.skipped, name) {
			s.skipped = append(s.skipped, name)
		}
	}
	assets := requireAssets(tb)
	if s.cp == nil && s.err == nil {
		s.cp, s.err = start(assets, s.Options)
	}
	must.OK(tb, s.err)
	must.OK(tb, s.cp.ensureRunning())
	return s.cp
}

// Run runs the tests, stops the control plane, says which tests were skipped for
// the lack of one, and returns the exit code. Call it from TestMain.
func (s *Shared) Run(m interface{ Run() int }) int {
	code := m.Run()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cp != nil {
		s.cp.stop()
		s.cp = nil
	}
	if _, err := findAssets(); len(s.skipped) > 0 && !testing.Short() {
		dir, _ := os.Getwd()
		announce(fmt.Sprintf("SKIP\t%s: these tests need a real API server (%v; `make test-full` installs one):\n\t%s\n",
			filepath.Base(dir), err, strings.Join(s.skipped, "\n\t")))
	}
	return code
}

// announce prints a notice where the user sees it. Without -v, `go test ./...`
// discards the output of a package that passes, so the notice then goes to the
// terminal, if there is one.
func announce(notice string) {
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 && !testing.Verbose() {
		if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			defer tty.Close()
			if _, err := tty.WriteString(notice); err == nil {
				return
			}
		}
	}
	fmt.Print(notice)
}

func required() bool { return os.Getenv(requireVariable) == "1" }

func findAssets() (string, error) {
	dir := os.Getenv(assetsVariable)
	if dir == "" {
		return "", fmt.Errorf("%s is not set", assetsVariable)
	}
	for _, name := range []string{"etcd", "kube-apiserver"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return "", fmt.Errorf("%s holds no %s", assetsVariable, name)
		}
	}
	return dir, nil
}

func requireAssets(tb testing.TB) string {
	tb.Helper()
	dir, err := findAssets()
	if err != nil && required() {
		tb.Fatalf("%s=1, but %v", requireVariable, err)
	}
	if err != nil {
		tb.Skipf("needs a real API server: %v; `make test-full` installs one", err)
	}
	return dir
}
