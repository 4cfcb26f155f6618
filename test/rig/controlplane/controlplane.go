// Package controlplane runs a real etcd and kube-apiserver on loopback for tests.
//
// The programs come from the folder in KUBEBUILDER_ASSETS. Without them tests are
// skipped, or fail if KUBESTREAM_REQUIRE_CONTROLPLANE is 1. No kubelet and no
// controller runs: a pod's status is whatever a test writes to it, and a deleted
// namespace stays.
//
// A start takes seconds, so the tests of a package share one:
//
//	var plane controlplane.Shared
//
//	func TestMain(m *testing.M) { os.Exit(plane.Run(m)) }
//
//	func TestSomething(t *testing.T) {
//		cp := plane.Get(t)
//		cfg, namespace := cp.Config(), cp.Namespace(t)
//	}
package controlplane

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/kubestream/kubestream/test/rig/must"
)

// Options configure a control plane.
type Options struct {
	// APIServerFlags are added to the API server's, such as "--watch-cache=false".
	APIServerFlags []string
}

// ControlPlane is a running etcd and API server. Tests that stop, compact or
// restore it must not run in parallel with others that use it.
type ControlPlane struct {
	opts                        Options
	assets, dir                 string
	apiAddr, etcdAddr, peerAddr string
	adminToken, nobodyToken     string
	caPEM                       []byte

	mu        sync.Mutex
	etcd, api *process // nil while stopped
}

// Start starts a control plane of the test's own, and stops it when the test ends.
func Start(tb testing.TB, opts Options) *ControlPlane {
	tb.Helper()
	cp, err := start(requireAssets(tb), opts)
	must.OK(tb, err)
	tb.Cleanup(cp.stop)
	return cp
}

func start(assets string, opts Options) (*ControlPlane, error) {
	for attempt := 1; ; attempt++ {
		dir, err := os.MkdirTemp("", "controlplane-")
		if err != nil {
			return nil, err
		}
		cp := &ControlPlane{opts: opts, assets: assets, dir: dir, adminToken: rand.Text(), nobodyToken: rand.Text()}
		err = cp.boot()
		if err == nil {
			return cp, nil
		}
		cp.stop()
		// Another process may take a port between our choosing and our using it.
		if !errors.Is(err, errPortTaken) || attempt == 3 {
			return nil, err
		}
	}
}

func (cp *ControlPlane) boot() error {
	if err := freeAddresses(&cp.apiAddr, &cp.etcdAddr, &cp.peerAddr); err != nil {
		return err
	}
	if err := cp.writeCredentials(); err != nil {
		return err
	}
	return cp.ensureRunning()
}

func (cp *ControlPlane) path(name string) string { return filepath.Join(cp.dir, name) }

// ensureRunning starts whatever is stopped and waits until it is ready.
func (cp *ControlPlane) ensureRunning() (err error) {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	if cp.etcd == nil {
		cp.etcd, err = cp.startEtcd()
		if err != nil {
			return err
		}
	}
	if cp.api == nil {
		cp.api, err = cp.startAPIServer()
	}
	return err
}

func (cp *ControlPlane) startAPIServer() (*process, error) {
	_, port, err := net.SplitHostPort(cp.apiAddr)
	if err != nil {
		return nil, err
	}
	args := append([]string{
		"--etcd-servers=http://" + cp.etcdAddr,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--tls-cert-file=" + cp.path(certFile), "--tls-private-key-file=" + cp.path(keyFile),
		"--cert-dir=" + cp.dir,
		"--service-account-key-file=" + cp.path(keyFile), "--service-account-signing-key-file=" + cp.path(keyFile),
		"--service-account-issuer=https://localhost",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--token-auth-file=" + cp.path(tokenFile), "--authorization-mode=RBAC",
		// Loopback is no valid endpoint, and no controller makes service accounts.
		"--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount",
	}, cp.opts.APIServerFlags...)
	return cp.launch("kube-apiserver", args, func() error {
		if err := cp.call("GET", "/readyz", nil, nil); err != nil {
			return err
		}
		return cp.call("GET", "/api/v1/namespaces/default", nil, nil)
	})
}

// KillAPIServer ends the API server as kill -9 does. [Shared.Get] starts it again
// if the test does not.
func (cp *ControlPlane) KillAPIServer() {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	cp.api.kill()
	cp.api = nil
}

// StartAPIServer starts the API server again, on the same address and data, and
// waits until it is ready.
func (cp *ControlPlane) StartAPIServer(tb testing.TB) {
	tb.Helper()
	must.OK(tb, cp.ensureRunning())
}

// StartPeer starts a second API server on the same etcd, until the test ends. It
// lets a test write while the first one is down. Only the peer's configurations,
// objects and API server may be used, not its etcd.
func (cp *ControlPlane) StartPeer(tb testing.TB) *ControlPlane {
	tb.Helper()
	return cp.StartPeerVia(tb, cp.etcdAddr)
}

// EtcdAddr returns etcd's host and port.
func (cp *ControlPlane) EtcdAddr() string { return cp.etcdAddr }

// StartPeerVia is like [ControlPlane.StartPeer], but the peer reaches etcd at another
// address, such as that of a proxy.
func (cp *ControlPlane) StartPeerVia(tb testing.TB, etcdAddr string) *ControlPlane {
	tb.Helper()
	peer := &ControlPlane{
		opts: cp.opts, assets: cp.assets, dir: tb.TempDir(), etcdAddr: etcdAddr,
		adminToken: cp.adminToken, nobodyToken: cp.nobodyToken, etcd: &process{},
	}
	tb.Cleanup(peer.KillAPIServer)
	must.OK(tb, freeAddresses(&peer.apiAddr))
	must.OK(tb, peer.writeCredentials())
	must.OK(tb, peer.ensureRunning())
	return peer
}

func (cp *ControlPlane) stop() {
	cp.KillAPIServer()
	cp.killEtcd()
	if err := os.RemoveAll(cp.dir); err != nil {
		fmt.Fprintln(os.Stderr, "control plane:", err)
	}
}
