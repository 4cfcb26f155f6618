package main

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

const (
	patience = time.Minute
	// asProgram makes the test binary run main, for what only a process can show.
	asProgram = "KUBESTREAM_TEST_AS_PROGRAM"
)

var plane controlplane.Shared

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	// No test may find the user's cluster.
	if os.Setenv("KUBECONFIG", os.DevNull) != nil || os.Unsetenv("KUBERNETES_SERVICE_HOST") != nil {
		os.Exit(1)
	}
	// Nor may one write a key to the user's settings.
	variable := cmp.Or(map[string]string{"windows": "AppData", "darwin": "HOME"}[goruntime.GOOS], "XDG_CONFIG_HOME")
	settings, err := os.MkdirTemp("", "settings")
	if err != nil || os.Setenv(variable, settings) != nil {
		os.Exit(1)
	}
	loadDigestKey() // before parallel tests race to make it
	status := plane.Run(m)
	_ = os.RemoveAll(settings)
	os.Exit(status)
}

type cluster struct {
	*kubetest.Server
	t          *testing.T
	kubeconfig string
}

func newCluster(t *testing.T, resources ...kubetest.Resource) *cluster {
	t.Helper()
	server, err := kubetest.NewServer(kubetest.Options{Resources: resources})
	must.OK(t, err)
	t.Cleanup(server.Close)
	return &cluster{server, t, writeKubeconfig(t, server.Config())}
}

// writeKubeconfig has the contexts prod, which is current, and dev, each with the namespace of its name.
func writeKubeconfig(t *testing.T, cfg *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must.OK(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"c": {Server: cfg.Host, CertificateAuthorityData: cfg.CAData, TLSServerName: cfg.ServerName}},
		Contexts:       map[string]*clientcmdapi.Context{"prod": {Cluster: "c", Namespace: "prod"}, "dev": {Cluster: "c", Namespace: "dev"}},
		CurrentContext: "prod",
	}, path))
	return path
}

func (c *cluster) put(objects ...runtime.Object) {
	c.t.Helper()
	for _, o := range objects {
		_, err := c.Put(o)
		must.OK(c.t, err)
	}
}

func (c *cluster) remove(o runtime.Object) {
	c.t.Helper()
	_, err := c.Delete(o)
	must.OK(c.t, err)
}

func (c *cluster) start(args string) *process {
	return start(c.t, args+" --kubeconfig "+c.kubeconfig)
}

func readyPod(name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	p := demoPod(name, "10.0.0.1", "n1")
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func unready(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionFalse }
func inDev(p *corev1.Pod)   { p.Namespace = "dev" }

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name}, Data: map[string]string{"v": value}}
}

type buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// A process is a run of the command inside the test.
type process struct {
	t         *testing.T
	out, err  buffer
	interrupt func()
	done      chan struct{}
	status    int
}

func start(t *testing.T, args string, edits ...func(*console)) *process {
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{t: t, interrupt: cancel, done: make(chan struct{})}
	c := &console{out: &p.out, err: &p.err}
	for _, edit := range edits {
		edit(c)
	}
	go func() {
		defer close(p.done)
		p.status = run(ctx, append([]string{"kubestream"}, strings.Fields(args)...), c)
	}()
	t.Cleanup(func() { cancel(); <-p.done })
	return p
}

func input(text string) func(*console) { return func(c *console) { c.in = strings.NewReader(text) } }

// await waits until the output or the log has text count times.
func (p *process) await(text string, count int) *process {
	p.t.Helper()
	for deadline := time.Now().Add(patience); ; {
		ended := false
		select {
		case <-p.done:
			ended = true
		case <-time.After(5 * time.Millisecond):
		}
		if strings.Count(p.out.String()+p.err.String(), text) >= count {
			return p
		}
		if ended || time.Now().After(deadline) {
			p.t.Fatalf("want %d of %q in:\n%s%s", count, text, &p.out, &p.err)
		}
	}
}

func (p *process) exits(want int) *process {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("still running:\n%s%s", &p.out, &p.err)
	}
	if p.status != want {
		p.t.Fatalf("exit status %d, want %d:\n%s%s", p.status, want, &p.out, &p.err)
	}
	return p
}

func (p *process) stop() *process {
	p.t.Helper()
	p.interrupt()
	return p.exits(exitOK)
}

// fails checks for one line on standard error, with all the parts, and no other output.
func (p *process) fails(status int, parts ...string) {
	p.t.Helper()
	message := p.exits(status).err.String()
	if strings.Count(message, "\n") != 1 || p.out.String() != "" {
		p.t.Errorf("want one line of error, got:\n%s%s", &p.out, message)
	}
	contains(p.t, message, parts...)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// printed checks the JSON lines as short strings, in which + marks continues. A run of STALE counts once.
func (p *process) printed(want string) {
	p.t.Helper()
	var got []string
	for text := range strings.Lines(p.out.String()) {
		var line struct {
			Type, Name, Cause string
			Continues         bool
		}
		must.OK(p.t, json.Unmarshal([]byte(text), &line))
		short := strings.Join(strings.Fields(line.Type+" "+line.Name+" "+line.Cause), " ")
		if line.Continues {
			short += "+"
		}
		if short != "STALE" || len(got) == 0 || got[len(got)-1] != short {
			got = append(got, short)
		}
	}
	if strings.Join(got, ", ") != want {
		p.t.Errorf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
}
