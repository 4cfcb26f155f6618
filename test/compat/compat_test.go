package compat_test

import (
	"bufio"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubestream/kubestream/internal/rig/controlplane"
)

var command = flag.String("command", "", "the kubestream program to test; the tests need it, nginx and KUBEBUILDER_ASSETS")

// quietSpell is longer than nginx's read timeout and than the stall timeout.
const quietSpell = 130 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// nginxConfig sets only what a proxy for HTTPS cannot do without.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
	access_log off; client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server {
		listen %s ssl %s; ssl_certificate cert.pem; ssl_certificate_key key.pem;
		location / { proxy_pass %s; }
	}
}`

// behindNginx starts nginx in front of the cluster, and points the cluster at it.
func behindNginx(t *testing.T, cluster *clientcmdapi.Cluster, protocol string) {
	dir := t.TempDir()
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	check(t, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	address := free.Addr().String()
	check(t, free.Close())
	for name, data := range map[string][]byte{
		"cert.pem": certPEM, "key.pem": keyPEM, "nginx.conf": fmt.Appendf(nil, nginxConfig, address, protocol, cluster.Server),
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	nginx := exec.CommandContext(t.Context(), "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = t.Output()
	check(t, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() }) // the context has killed it
	for range 100 {
		if conn, err := net.Dial("tcp", address); err == nil {
			check(t, conn.Close())
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	cluster.Server, cluster.CertificateAuthorityData = "https://"+address, certPEM
}

func TestTheCommandFollowsReadyPods(t *testing.T) {
	if *command == "" {
		t.Skip("needs -command; `make compat` runs it")
	}
	cp := controlplane.Start(t, controlplane.Options{})
	for name, route := range map[string]func(*testing.T, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo){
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
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, err := clientcmd.LoadFromFile(cp.Kubeconfig())
			check(t, err)
			context := config.Contexts[config.CurrentContext]
			context.Namespace = cp.Namespace(t)
			route(t, config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo])
			kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
			check(t, clientcmd.WriteToFile(*config, kubeconfig))
			follow(t, kubeconfig, corev1client.NewForConfigOrDie(cp.Config()).Pods(context.Namespace))
		})
	}
}

func follow(t *testing.T, kubeconfig string, pods corev1client.PodInterface) {
	runPod(t, pods, "first")
	watch := exec.CommandContext(t.Context(), *command, "watch", "pods", "--ready", "--kubeconfig", kubeconfig)
	output, err := watch.StdoutPipe()
	check(t, err)
	watch.Stderr = watch.Stdout
	check(t, watch.Start())
	t.Cleanup(func() { _ = watch.Wait() }) // the context has killed it
	lines := make(chan string, 100)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	expect := func(kind, name string) {
		t.Helper()
		start := time.Now()
		select {
		case line := <-lines:
			if !strings.Contains(line, kind) || !strings.Contains(line, name) {
				t.Fatalf("got %q, want %s %s", line, kind, name)
			}
			t.Logf("%s %s after %.1f s", kind, name, time.Since(start).Seconds())
		case <-time.After(quietSpell):
			t.Fatalf("no %s %s", kind, name)
		}
	}

	expect("ADDED", "first")
	expect("SYNCED", "")
	runPod(t, pods, "second")
	expect("ADDED", "second")
	select {
	case line := <-lines:
		t.Fatalf("got %q from a quiet server", line)
	case <-time.After(quietSpell):
	}
	check(t, pods.Delete(t.Context(), "first", *metav1.NewDeleteOptions(0)))
	expect("DELETED", "first")
}

func runPod(t *testing.T, pods corev1client.PodInterface, name string) {
	p, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	check(t, err)
	p.Status.Phase, p.Status.PodIP = corev1.PodRunning, "10.0.0.1"
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = pods.UpdateStatus(t.Context(), p, metav1.UpdateOptions{})
	check(t, err)
}
