package controlplane

import (
	"net/http"
	"os"
	"testing"

	"github.com/kubestream/kubestream/test/rig/must"
)

const etcdData = "etcd"

func (cp *ControlPlane) startEtcd() (*process, error) {
	client, peer := "http://"+cp.etcdAddr, "http://"+cp.peerAddr
	return cp.launch("etcd", []string{
		"--data-dir=" + cp.path(etcdData), "--unsafe-no-fsync", "--quota-backend-bytes=8000000000",
		"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}, func() error {
		_, err := cp.revision()
		return err
	})
}

// callEtcd uses etcd's JSON gateway, which spares the module an etcd client.
func (cp *ControlPlane) callEtcd(path string, in, out any) error {
	return roundTrip(&http.Transport{}, http.MethodPost, "http://"+cp.etcdAddr+"/v3/kv/"+path, "", in, out)
}

type etcdReply struct {
	Header struct {
		Revision string `json:"revision"`
	} `json:"header"`
}

func (cp *ControlPlane) revision() (string, error) {
	var reply etcdReply
	err := cp.callEtcd("range", map[string]any{"key": []byte("/")}, &reply)
	return reply.Header.Revision, err
}

// Compact drops all of etcd's history, so that every version handed out so far
// is too old for it. The API server's cache can still serve some of those
// versions until it restarts, unless it runs with --watch-cache=false.
func (cp *ControlPlane) Compact(tb testing.TB) {
	tb.Helper()
	// A watch from version N needs N+1, so two writes put that behind the compaction.
	var reply etcdReply
	for range 2 {
		must.OK(tb, cp.callEtcd("put", map[string]any{"key": []byte("/controlplane/tick")}, &reply))
	}
	must.OK(tb, cp.callEtcd("compaction", map[string]any{"revision": reply.Header.Revision, "physical": true}, nil))
}

// Backup is a copy of etcd's data, which lasts until the test that made it ends.
type Backup struct{ dir string }

// Backup copies etcd's data. etcd restarts for it, and the API server keeps running.
func (cp *ControlPlane) Backup(tb testing.TB) Backup {
	tb.Helper()
	backup := Backup{dir: tb.TempDir()}
	cp.killEtcd()
	must.OK(tb, os.CopyFS(backup.dir, os.DirFS(cp.path(etcdData))))
	cp.resume(tb)
	return backup
}

// Restore restarts both servers on the data of a backup. Versions go back, and
// are used again.
func (cp *ControlPlane) Restore(tb testing.TB, backup Backup) {
	tb.Helper()
	cp.KillAPIServer()
	cp.RestoreEtcd(tb, backup)
}

// RestoreEtcd is like [ControlPlane.Restore], but the API server keeps running. Its
// watch cache is then wrong until it restarts, so a test that shares the control
// plane must end with [ControlPlane.KillAPIServer].
func (cp *ControlPlane) RestoreEtcd(tb testing.TB, backup Backup) {
	tb.Helper()
	cp.killEtcd()
	must.OK(tb, os.RemoveAll(cp.path(etcdData)))
	must.OK(tb, os.CopyFS(cp.path(etcdData), os.DirFS(backup.dir)))
	cp.resume(tb)
}

func (cp *ControlPlane) killEtcd() {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	cp.etcd.kill()
	cp.etcd = nil
}

// resume starts what is stopped, and waits until the API server reads from etcd again.
func (cp *ControlPlane) resume(tb testing.TB) {
	tb.Helper()
	must.OK(tb, cp.ensureRunning())
	must.OK(tb, poll(nil, func() error { return cp.call(http.MethodGet, "/api/v1/namespaces/default", nil, nil) }))
}
