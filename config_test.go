package kubestream_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubestream/kubestream"
)

const kubeconfig = `
clusters:
- {name: one, cluster: {server: "https://127.0.0.1:1"}}
- {name: two, cluster: {server: "https://127.0.0.1:2"}}
contexts:
- {name: one, context: {cluster: one}}
- {name: two, context: {cluster: two, namespace: prod}}
- {name: no-cluster, context: {cluster: staging}}
- {name: no-user, context: {cluster: one, user: deployer}}
current-context: one
`

// isolate keeps LoadConfig from the user's clusters, and returns a folder for files.
// KUBECONFIG is always set, since client-go looks the home folder up before any test runs.
func isolate(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("KUBECONFIG", filepath.Join(home, "absent"))
	for _, name := range []string{"KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER", "POD_NAMESPACE"} {
		t.Setenv(name, "")
	}
	return home
}

func writeFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLoadConfigChoosesAsKubectlDoes(t *testing.T) {
	dir := isolate(t)
	file := writeFile(t, dir, "config", kubeconfig)
	loads := func(opts kubestream.ConfigOptions, want string) {
		t.Helper()
		cfg, namespace, err := kubestream.LoadConfig(opts)
		if err != nil {
			t.Fatal(err)
		}
		if got := cfg.Host + " " + namespace; got != want {
			t.Errorf("got the server and namespace %q, want %q", got, want)
		}
	}
	t.Setenv("KUBECONFIG", file)
	loads(kubestream.ConfigOptions{}, "https://127.0.0.1:1 default")
	loads(kubestream.ConfigOptions{Context: "two"}, "https://127.0.0.1:2 prod")

	t.Setenv("KUBECONFIG", writeFile(t, dir, "first", "current-context: two")+string(os.PathListSeparator)+file)
	loads(kubestream.ConfigOptions{}, "https://127.0.0.1:2 prod")
	loads(kubestream.ConfigOptions{Kubeconfig: file}, "https://127.0.0.1:1 default")
}

func TestLoadConfigNamesWhatIsWrong(t *testing.T) {
	dir := isolate(t)
	for mention, opts := range map[string]kubestream.ConfigOptions{
		"no cluster is configured": {},
		"missing-file":             {Kubeconfig: filepath.Join(dir, "missing-file")},
		"broken-file":              {Kubeconfig: writeFile(t, dir, "broken-file", "{")},
		"three":                    {Kubeconfig: writeFile(t, dir, "config", kubeconfig), Context: "three"},
		`the context "no-cluster" names the cluster "staging"`: {Kubeconfig: filepath.Join(dir, "config"), Context: "no-cluster"},
		`the context "no-user" names the user "deployer"`:      {Kubeconfig: filepath.Join(dir, "config"), Context: "no-user"},
	} {
		if _, _, err := kubestream.LoadConfig(opts); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want an error that mentions %s", err, mention)
		}
	}
}
