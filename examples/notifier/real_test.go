package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
)

// asProgram makes the test binary run main, so that it can be killed.
const asProgram = "NOTIFIER_TEST_AS_PROGRAM"

var plane controlplane.Shared

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(plane.Run(m))
}

type notice struct{ Type, Kind, Name, Version string }

// A sink is a webhook that is slow, and fails one request in five.
type sink struct {
	mu       sync.Mutex
	requests int
	got      map[notice]int
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var n notice
	err := json.NewDecoder(r.Body).Decode(&n)
	time.Sleep(20 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if err != nil || s.requests%5 == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.got[n]++
}

func (s *sink) await(t *testing.T, what any, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		s.mu.Lock()
		isDone := done()
		s.mu.Unlock()
		if isDone {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the sink never got %v", what)
		}
	}
}

// kubeconfigFor returns the control plane's kubeconfig, with another namespace.
func kubeconfigFor(t *testing.T, cp *controlplane.ControlPlane, namespace string) string {
	config, path := must.Get(clientcmd.LoadFromFile(cp.Kubeconfig())), filepath.Join(t.TempDir(), "kubeconfig")
	config.Contexts[config.CurrentContext].Namespace = namespace
	must.OK(t, clientcmd.WriteToFile(*config, path))
	return path
}

func TestTheNotifierMissesNothingThoughItIsKilledTenTimes(t *testing.T) {
	cp := plane.Get(t)
	namespace, client := cp.Namespace(t), dynamic.NewForConfigOrDie(cp.Config())
	hook := &sink{got: map[notice]int{}}
	server := httptest.NewServer(hook)
	defer server.Close()

	kubeconfig, state := kubeconfigFor(t, cp, namespace), filepath.Join(t.TempDir(), "state")
	start := func(log io.Writer) (kill func()) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-state", state, "-url", server.URL)
		cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1", "KUBECONFIG="+kubeconfig), log
		must.OK(t, cmd.Start())
		return func() {
			must.OK(t, cmd.Process.Kill())
			_ = cmd.Wait() // it was killed
		}
	}

	var want []notice
	versions := map[string]string{}
	note := func(change string, kind schema.GroupVersionResource, o *unstructured.Unstructured) {
		versions[o.GetName()] = o.GetResourceVersion()
		want = append(want, notice{change, kind.GroupResource().String(), o.GetName(), o.GetResourceVersion()})
	}
	create := func(kind schema.GroupVersionResource, name, fields string) {
		o := &unstructured.Unstructured{}
		must.OK(t, o.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"metadata":{"name":%q},%s}`, kind.GroupVersion(), name, fields)))
		note("added", kind, must.Get(client.Resource(kind).Namespace(namespace).Create(t.Context(), o, metav1.CreateOptions{})))
	}
	pods, services := schema.GroupVersionResource{Version: "v1", Resource: "pods"}, schema.GroupVersionResource{Version: "v1", Resource: "services"}
	const pod, service = `"kind":"Pod","spec":{"containers":[{"name":"app","image":"app"}]}`, `"kind":"Service","spec":{"clusterIP":"None"}`
	create(pods, "old", pod)
	create(services, "service-0", service)
	want = nil // they were there before the start

	logs, logWriter := io.Pipe()
	defer time.AfterFunc(time.Minute, func() { logs.Close() }).Stop()
	kill := start(logWriter)
	for lines := bufio.NewScanner(logs); !strings.HasSuffix(lines.Text(), "the stream is ok"); {
		if !lines.Scan() {
			t.Fatal("the notifier never synced")
		}
	}
	logs.Close()

	var widgets schema.GroupVersionResource
	random := rand.New(rand.NewPCG(1, 2))
	for round := 1; round <= 10; round++ {
		kill()
		label := fmt.Appendf(nil, `{"metadata":{"labels":{"round":"%d"}}}`, round)
		note("modified", pods, must.Get(client.Resource(pods).Namespace(namespace).Patch(t.Context(), "old", types.MergePatchType, label, metav1.PatchOptions{})))
		gone := fmt.Sprint("service-", round-1)
		must.OK(t, client.Resource(services).Namespace(namespace).Delete(t.Context(), gone, metav1.DeleteOptions{}))
		want = append(want, notice{"deleted", "services", gone, versions[gone]})

		var before int
		hook.await(t, "its count", func() bool { before = hook.requests; return true })
		kill = start(nil)
		create(services, fmt.Sprint("service-", round), service)
		if round == 4 {
			widgets = cp.InstallCRD(t, controlplane.CRD{Group: "late.example.com", Kind: "Widget", Categories: []string{"all"}})
		}
		if round >= 4 {
			create(widgets, fmt.Sprint("widget-", round), `"kind":"Widget"`)
		}
		// The next kill falls among the deliveries.
		requests := 1 + random.IntN(2)
		hook.await(t, "a request", func() bool { return hook.requests >= before+requests })
	}
	defer kill()

	for _, n := range want {
		hook.await(t, n, func() bool { return hook.got[n] > 0 })
	}
	hook.mu.Lock()
	defer hook.mu.Unlock()
	if len(hook.got) != len(want) {
		t.Errorf("the sink got %v, want only %v", hook.got, want)
	}
	t.Logf("%d changes took %d requests", len(want), hook.requests)
}
