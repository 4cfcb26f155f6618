package controlplane

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

const (
	certFile  = "server.crt"
	keyFile   = "server.key"
	tokenFile = "tokens.csv"
	admin     = "admin"
)

// Nobody is the name of the user without rights, for tests that grant it some.
const Nobody = "nobody"

func (cp *ControlPlane) writeCredentials() error {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	if err != nil {
		return err
	}
	cp.caPEM = certPEM
	tokens := fmt.Appendf(nil, "%s,%s,1,system:masters\n%s,%s,2\n", cp.adminToken, admin, cp.nobodyToken, Nobody)
	return errors.Join(
		os.WriteFile(cp.path(certFile), certPEM, 0o600),
		os.WriteFile(cp.path(keyFile), keyPEM, 0o600),
		os.WriteFile(cp.path(tokenFile), tokens, 0o600),
		cp.writeKubeconfig(cp.Kubeconfig(), cp.adminToken),
		cp.writeKubeconfig(cp.NobodyKubeconfig(), cp.nobodyToken),
	)
}

func (cp *ControlPlane) writeKubeconfig(path, token string) error {
	const name = "local"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + cp.apiAddr, CertificateAuthorityData: cp.caPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: "default"}},
		CurrentContext: name,
	}, path)
}

// Addr returns the API server's host and port.
func (cp *ControlPlane) Addr() string { return cp.apiAddr }

// Config returns a new configuration for an administrator, without a rate limit.
func (cp *ControlPlane) Config() *rest.Config { return cp.config(cp.adminToken) }

// NobodyConfig returns a new configuration for [Nobody].
func (cp *ControlPlane) NobodyConfig() *rest.Config { return cp.config(cp.nobodyToken) }

// Kubeconfig returns the path of an administrator's kubeconfig file.
func (cp *ControlPlane) Kubeconfig() string { return cp.path("kubeconfig") }

// NobodyKubeconfig returns the path of the kubeconfig file of [Nobody].
func (cp *ControlPlane) NobodyKubeconfig() string { return cp.path("kubeconfig-nobody") }

func (cp *ControlPlane) config(token string) *rest.Config {
	return &rest.Config{
		Host: "https://" + cp.apiAddr, BearerToken: token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: slices.Clone(cp.caPEM)},
	}
}

// call makes a JSON request to the API server as the administrator.
func (cp *ControlPlane) call(method, path string, in, out any) error {
	return cp.callAs(cp.adminToken, method, path, in, out)
}

func (cp *ControlPlane) callAs(token, method, path string, in, out any) error {
	roots, err := cert.NewPoolFromBytes(cp.caPEM)
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return roundTrip(transport, method, "https://"+cp.apiAddr+path, token, in, out)
}

// statusError is an answer other than success.
type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string { return e.text }

func hasStatus(err error, code int) bool {
	status, ok := errors.AsType[*statusError](err)
	return ok && status.code == code
}

func roundTrip(transport *http.Transport, method, url, token string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return err
		}
	}
	req, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Close = true // an idle connection would look like a leak of the test's
	req.Header.Set("Content-Type", "application/json")
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return &statusError{resp.StatusCode, fmt.Sprintf("%s %s: %s: %s", method, url, resp.Status, body)}
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(body, out)
}
