package compat_test

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

var command = flag.String("command", "", "the kubestream program to test; the tests need it, nginx and KUBEBUILDER_ASSETS")

const (
	// quietSpell is longer than nginx's read timeout and than the stall timeout.
	quietSpell = 130 * time.Second

	// staleWithin is how soon the contract promises to report a server that has lost etcd.
	staleWithin = 150 * time.Second
)

var plane controlplane.Shared

func TestMain(m *testing.M) { os.Exit(plane.Run(m)) }

// A route changes how a kubeconfig reaches its server.
type route func(*testing.T, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo)

var routes = map[string]route{
	"directly":       func(*testing.T, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo) {},
	"nginx, HTTP1.1": func(t *testing.T, c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { behindNginx(t, c, "") },
	"nginx, HTTP2":   func(t *testing.T, c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { behindNginx(t, c, "http2") },
	"exec plugin": func(_ *testing.T, _ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		const version = "client.authentication.k8s.io/v1"
		credential := fmt.Sprintf(`{"apiVersion":%q,"kind":"ExecCredential","status":{"token":%q}}`, version, user.Token)
		user.Token, user.Exec = "", &clientcmdapi.ExecConfig{
			APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "echo", Args: []string{credential},
		}
	},
}

// A client follows the ready pods of a namespace, and sends a line for each event.
type client func(t *testing.T, kubeconfig string, lines chan<- string)

var clients = map[string]client{"command": runCommand, "library": runReadmeLoop}

func TestReadyPodsAreFollowedThroughAQuietSpell(t *testing.T) {
	cp := controlPlane(t)
	forEachClientAndRoute(t, cp, func(w *watcher, pods corev1client.PodInterface) {
		runPod(w.t, pods, "second")
		w.expect("added", "second")
		select {
		case line := <-w.lines:
			w.t.Fatalf("got %q from a quiet server", line)
		case <-time.After(quietSpell):
		}
		must.OK(w.t, pods.Delete(w.t.Context(), "first", *metav1.NewDeleteOptions(0)))
		w.expect("deleted", "first")
	})
}

func TestAServerThatLosesEtcdIsReportedInTime(t *testing.T) {
	cp := controlPlane(t)
	toEtcd, err := netproxy.Start(cp.EtcdAddr())
	must.OK(t, err)
	loseEtcd := sync.OnceFunc(toEtcd.Close)
	t.Cleanup(loseEtcd)
	replica := cp.StartPeerVia(t, toEtcd.Addr())

	watchers := map[string]*watcher{}
	for clientName, client := range clients {
		for routeName, route := range routes {
			watchers[clientName+", "+routeName], _ = startWatcher(t, replica, client, route)
		}
	}
	loseEtcd()
	lost := time.Now()
	var waiting sync.WaitGroup
	for name, w := range watchers {
		waiting.Go(func() {
			select {
			case line := <-w.lines:
				if t.Logf("%s: %q after %.0f s", name, line, time.Since(lost).Seconds()); !isEvent(line, "stale", "") {
					t.Errorf("%s: want stale", name)
				}
			case <-time.After(staleWithin):
				t.Errorf("%s: still healthy %v after etcd was lost", name, staleWithin)
			}
		})
	}
	waiting.Wait()
}

func TestADeleteComesAtOnceFromAServerThatShedsLists(t *testing.T) {
	cp := controlPlane(t)
	for name, client := range clients {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace := cp.Namespace(t)
			cp.LetNobodyFollow(t, namespace)
			asNobody := func(_ *testing.T, _ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
				user.Token = cp.NobodyConfig().BearerToken
			}
			w, pods := startWatcherIn(t, cp, namespace, client, asNobody)
			cp.ShedLists(t, namespace)
			select {
			case line := <-w.lines:
				if !isEvent(line, "stale", "") {
					t.Fatalf("got %q, want stale", line)
				}
			case <-time.After(staleWithin + quietSpell):
				t.Fatal("the health checks were not shed")
			}

			must.OK(t, pods.Delete(t.Context(), "first", *metav1.NewDeleteOptions(0)))
			deleted := time.Now()
			w.expect("deleted", "first")
			if late := time.Since(deleted); late > 5*time.Second {
				t.Errorf("the delete came %v late", late)
			}
			t.Logf("the delete came after %v", time.Since(deleted))
		})
	}
}

func controlPlane(t *testing.T) *controlplane.ControlPlane {
	if *command == "" {
		t.Skip("needs -command; `make compat` runs it")
	}
	t.Parallel()
	return plane.Get(t)
}

func forEachClientAndRoute(t *testing.T, cp *controlplane.ControlPlane, test func(*watcher, corev1client.PodInterface)) {
	for clientName, client := range clients {
		for routeName, route := range routes {
			t.Run(clientName+", "+routeName, func(t *testing.T) {
				t.Parallel()
				test(startWatcher(t, cp, client, route))
			})
		}
	}
}

type watcher struct {
	t     *testing.T
	lines chan string
}

// startWatcher returns once the client has synced, in a new namespace with the ready pod "first".
func startWatcher(t *testing.T, cp *controlplane.ControlPlane, client client, route route) (*watcher, corev1client.PodInterface) {
	return startWatcherIn(t, cp, cp.Namespace(t), client, route)
}

func startWatcherIn(t *testing.T, cp *controlplane.ControlPlane, namespace string, client client, route route) (*watcher, corev1client.PodInterface) {
	config, err := clientcmd.LoadFromFile(cp.Kubeconfig())
	must.OK(t, err)
	context := config.Contexts[config.CurrentContext]
	context.Namespace = namespace
	route(t, config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo])
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must.OK(t, clientcmd.WriteToFile(*config, kubeconfig))

	pods := corev1client.NewForConfigOrDie(cp.Config()).Pods(context.Namespace)
	runPod(t, pods, "first")
	w := &watcher{t: t, lines: make(chan string, 100)}
	client(t, kubeconfig, w.lines)
	w.expect("added", "first")
	w.expect("synced", "")
	return w, pods
}

func (w *watcher) expect(kind, name string) {
	w.t.Helper()
	select {
	case line := <-w.lines:
		if !isEvent(line, kind, name) {
			w.t.Fatalf("got %q, want %s %s", line, kind, name)
		}
	case <-time.After(quietSpell):
		w.t.Fatalf("no %s %s", kind, name)
	}
}

func isEvent(line, kind, name string) bool {
	return strings.Contains(strings.ToLower(line), kind) && strings.Contains(line, name)
}

func runCommand(t *testing.T, kubeconfig string, lines chan<- string) {
	watch := exec.CommandContext(t.Context(), *command, "watch", "pods", "--ready", "--kubeconfig", kubeconfig)
	output, err := watch.StdoutPipe()
	must.OK(t, err)
	watch.Stderr = watch.Stdout
	must.OK(t, watch.Start())
	t.Cleanup(func() { _ = watch.Wait() }) // the context has killed it
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
}

func runReadmeLoop(t *testing.T, kubeconfig string, lines chan<- string) {
	cfg, namespace, err := kubestream.LoadConfig(kubestream.ConfigOptions{Kubeconfig: kubeconfig})
	must.OK(t, err)
	s := kubestream.ReadyPods(t.Context(), cfg, kube.Query{Namespace: namespace})
	go func() {
		defer s.Close()
		for ev := range s.Events() {
			lines <- fmt.Sprint(ev, " ", ev.Err)
		}
		lines <- fmt.Sprint("ended: ", s.Err())
	}()
}

func runPod(t *testing.T, pods corev1client.PodInterface, name string) {
	p, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	must.OK(t, err)
	p.Status.Phase, p.Status.PodIP = corev1.PodRunning, "10.0.0.1"
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = pods.UpdateStatus(t.Context(), p, metav1.UpdateOptions{})
	must.OK(t, err)
}
