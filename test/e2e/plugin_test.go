package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A plugin is an exec credential plugin, which tests steer through the files in its folder.
// It is a real process, so its tests run in real time.
type plugin struct {
	t   *testing.T
	dir string
}

const pluginScript = `cd "$0" || exit # a late run finds the folder gone
echo >>"$0/runs"
while [ -e hang ]; do sleep 0.05; done
[ -e token ] || exit 1 # the test has ended
[ -e fail ] && exit 1
more=
[ -e expired ] && more=',"expirationTimestamp":"2000-01-01T00:00:00Z"'
[ -e certificate ] && more=$more$(cat certificate)
printf %s '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"'$(cat token)'"'"$more"'}}'
`

// usePlugin moves the token of cfg into a plugin.
func usePlugin(t *testing.T, cfg *rest.Config) plugin {
	if runtime.GOOS == "windows" {
		t.Skip("the plugin is a shell script")
	}
	p := plugin{t, t.TempDir()}
	// A late run must not create a file in the folder while that is being removed.
	t.Cleanup(func() { must.OK(t, os.Rename(p.dir, p.dir+"-ended")) })
	p.set("token", cfg.BearerToken)
	cfg.BearerToken, cfg.ExecProvider = "", &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "sh", Args: []string{"-c", pluginScript, p.dir},
	}
	return p
}

func (p plugin) set(name, text string) {
	must.OK(p.t, os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600))
}

func (p plugin) unset(name string) { must.OK(p.t, os.Remove(filepath.Join(p.dir, name))) }

func (p plugin) runs() int {
	runs, _ := os.ReadFile(filepath.Join(p.dir, "runs"))
	return strings.Count(string(runs), "\n")
}

func serverWithPlugin(t *testing.T) (*simulation, plugin) {
	t.Parallel()
	server := must.Get(kubetest.NewServer(kubetest.Options{Token: "first"}))
	t.Cleanup(server.Close)
	s := &simulation{Server: server, t: t, cfg: server.Config()}
	s.put("a")
	return s, usePlugin(t, s.cfg)
}

func TestARevokedTokenOfAPluginCostsOneMoreTry(t *testing.T) {
	s, p := serverWithPlugin(t)
	running := s.follow()
	running.expect("added a, synced (listed)")

	s.SetToken("second")
	p.set("token", "second")
	s.follow().expect("added a, synced (listed)")
	equal(t, "runs of the plugin", p.runs(), 2)
}

func TestAPluginThatFailsEndsAnUnsyncedStreamWithItsError(t *testing.T) {
	s, p := serverWithPlugin(t)
	p.set("fail", "")
	_ = s.follow().failure("pods in default", "getting credentials", "exit code 1")
	equal(t, "runs of the plugin", p.runs(), 1)

	s.cfg.ExecProvider = s.cfg.ExecProvider.DeepCopy()
	s.cfg.ExecProvider.Command = "kubestream-no-such-plugin"
	_ = s.follow().failure("kubestream-no-such-plugin not found")
}

func TestAPluginThatFailsLaterIsRetried(t *testing.T) {
	s, p := serverWithPlugin(t)
	p.set("expired", "")
	r := s.follow()
	r.expect("added a, synced (listed)")

	p.set("fail", "")
	s.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
	errorMentions(t, r.expect("stale")[0].Err, "exit code 1")
	p.unset("fail")
	r.expect("synced (resumed)")
}

func TestAPluginThatHangsMakesTheStreamStaleAndDoesNotBlockClose(t *testing.T) {
	s, p := serverWithPlugin(t)
	p.set("expired", "")
	r := s.follow(podOptions{StallTimeout: 3 * time.Second})
	equal(t, "changes", spell(r.changesUntil(0)), "added a")

	p.set("hang", "")
	defer p.unset("hang")
	for timeout := time.After(patience); len(r.stales) == 0 || !strings.Contains(r.stales[len(r.stales)-1].Error(), "plugin has not finished"); {
		select {
		case ev := <-r.Events():
			r.fold(ev)
		case <-timeout:
			t.Fatalf("the reasons for Stale are %v", r.stales)
		}
	}
	r.Close() // the plugin is still hanging
}

// client-go closes every connection when the plugin returns another certificate.
func TestANewCertificateFromAPluginIsNotStale(t *testing.T) {
	s, p := serverWithPlugin(t)
	issue := func() {
		certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("client", nil, nil)
		must.OK(t, err)
		p.set("certificate", fmt.Sprintf(`,"clientCertificateData":%q,"clientKeyData":%q`, certPEM, keyPEM))
	}
	p.set("expired", "")
	issue()
	r := s.follow()
	r.expect("added a, synced (listed)")

	issue()
	s.follow().changesUntil(0) // its request runs the plugin
	s.put("b")
	r.expect("added b")
}
