package compat_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubestream/kubestream/test/rig/must"
)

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
	must.OK(t, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must.OK(t, err)
	address := free.Addr().String()
	must.OK(t, free.Close())
	for name, data := range map[string][]byte{
		"cert.pem": certPEM, "key.pem": keyPEM, "nginx.conf": fmt.Appendf(nil, nginxConfig, address, protocol, cluster.Server),
	} {
		must.OK(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	nginx := exec.CommandContext(t.Context(), "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = t.Output()
	must.OK(t, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() }) // the context has killed it
	for range 100 {
		if conn, err := net.Dial("tcp", address); err == nil {
			must.OK(t, conn.Close())
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	cluster.Server, cluster.CertificateAuthorityData = "https://"+address, certPEM
}
