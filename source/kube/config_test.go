package kube_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A witness is a TLS server that describes the last request that it got.
type witness struct {
	*httptest.Server
	mu   sync.Mutex
	last string
}

func newWitness(t *testing.T) *witness {
	w := &witness{}
	w.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if rest, moved := strings.CutPrefix(r.URL.RequestURI(), "/moved"); moved {
			http.Redirect(out, r, rest, http.StatusTemporaryRedirect)
			return
		}
		var client string
		for _, certificate := range r.TLS.PeerCertificates[:min(1, len(r.TLS.PeerCertificates))] {
			client, _, _ = strings.Cut(certificate.Subject.CommonName, "@")
		}
		// The clients spell Accept differently, so only the preferred format is compared.
		format, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
		r.Header.Set("Accept", format)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.last = fmt.Sprintf("%s %s server=%s client=%s %v", r.Proto, r.URL, r.TLS.ServerName, client, r.Header)
		answerEmpty(out)
	}))
	w.EnableHTTP2, w.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	w.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"}}
	w.StartTLS()
	t.Cleanup(w.Close)
	return w
}

func (w *witness) config() *rest.Config {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.Certificate().Raw})
	return &rest.Config{Host: w.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

// saw describes the request that was just made, or says that it failed.
func (w *witness) saw(err error) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		return "an error"
	}
	return w.last
}

func fileWith(t *testing.T, data []byte) string {
	name := filepath.Join(t.TempDir(), "file")
	must.OK(t, os.WriteFile(name, data, 0o600))
	return name
}

func clientCertificate(t *testing.T, name string) (certPEM, keyPEM []byte) {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	must.OK(t, err)
	return certPEM, keyPEM
}

type headerAuth struct{}

func (headerAuth) Login() error { return nil }

func (headerAuth) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return withHeader(next, "Authorization", "Bearer from-provider")
}

func withHeader(next http.RoundTripper, name, value string) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set(name, value+" after "+r.Header.Get("Authorization"))
		return next.RoundTrip(r)
	})
}

var registerProvider = sync.OnceValue(func() error {
	return rest.RegisterAuthProviderPlugin("test", func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return headerAuth{}, nil
	})
})

func echoPlugin(status string) *clientcmdapi.ExecConfig {
	const version = "client.authentication.k8s.io/v1"
	return &clientcmdapi.ExecConfig{
		APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "printf",
		Args: []string{"%s", fmt.Sprintf(`{"apiVersion":%q,"kind":"ExecCredential","status":%s}`, version, status)},
	}
}

func TestEachFieldOfAConfigGivesTheRequestThatClientGoMakes(t *testing.T) {
	must.OK(t, registerProvider())
	w := newWitness(t)
	certPEM, keyPEM := clientCertificate(t, "someone")
	elsewhere := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, w.Listener.Addr().String())
	}
	variants := map[string]func(*rest.Config){
		"Host":                    func(c *rest.Config) { c.Host += "/clusters/a" },
		"Host, with a slash":      func(c *rest.Config) { c.Host += "/clusters/a/" },
		"Host, without a scheme":  func(c *rest.Config) { c.Host = w.Listener.Addr().String() },
		"Host, with a user":       func(c *rest.Config) { c.Host = strings.Replace(c.Host, "//", "//me:secret@", 1) },
		"Host, with a query":      func(c *rest.Config) { c.Host += "?a=b" },
		"Host, which has moved":   func(c *rest.Config) { c.Host += "/moved" },
		"APIPath":                 func(c *rest.Config) { c.APIPath = "/other" },
		"GroupVersion":            func(c *rest.Config) { c.GroupVersion = &metav1.SchemeGroupVersion },
		"ContentType":             func(c *rest.Config) { c.ContentType = "application/json" },
		"ContentType, protobuf":   func(c *rest.Config) { c.ContentType = "application/vnd.kubernetes.protobuf" },
		"AcceptContentTypes":      func(c *rest.Config) { c.AcceptContentTypes = "application/json" },
		"Username":                func(c *rest.Config) { c.Username = "me" },
		"Password":                func(c *rest.Config) { c.Username, c.Password = "me", "secret" },
		"BearerToken":             func(c *rest.Config) { c.BearerToken = "token" },
		"BearerToken, and a user": func(c *rest.Config) { c.BearerToken, c.Username = "token", "me" },
		"BearerTokenFile":         func(c *rest.Config) { c.BearerToken, c.BearerTokenFile = "old", fileWith(t, []byte("new\n")) },
		"Impersonate": func(c *rest.Config) {
			c.Impersonate = rest.ImpersonationConfig{UserName: "u", UID: "1", Groups: []string{"a", "b"}, Extra: map[string][]string{"x/y": {"z"}}}
		},
		"AuthProvider": func(c *rest.Config) { c.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: "test"} },
		"ExecProvider": func(c *rest.Config) { c.ExecProvider = echoPlugin(`{"token":"from-plugin"}`) },
		"ExecProvider, and a token": func(c *rest.Config) {
			c.ExecProvider, c.BearerToken = echoPlugin(`{"token":"from-plugin"}`), "token"
		},
		"ExecProvider, with a certificate": func(c *rest.Config) {
			c.ExecProvider = echoPlugin(fmt.Sprintf(`{"clientCertificateData":%q,"clientKeyData":%q}`, certPEM, keyPEM))
		},
		"Insecure":           func(c *rest.Config) { c.Insecure, c.CAData = true, nil },
		"Insecure, and a CA": func(c *rest.Config) { c.Insecure = true },
		"ServerName":         func(c *rest.Config) { c.ServerName = "example.com" },
		"CertData":           func(c *rest.Config) { c.CertData, c.KeyData = certPEM, keyPEM },
		"KeyData":            func(c *rest.Config) { c.CertFile, c.KeyData = fileWith(t, certPEM), keyPEM },
		"CertFile":           func(c *rest.Config) { c.CertFile, c.KeyData, c.CertData = fileWith(t, nil), keyPEM, certPEM },
		"KeyFile":            func(c *rest.Config) { c.CertData, c.KeyFile = certPEM, fileWith(t, keyPEM) },
		"CAFile":             func(c *rest.Config) { c.CAFile, c.CAData = fileWith(t, c.CAData), nil },
		"CAData":             func(c *rest.Config) { c.CAData = certPEM },
		"NextProtos":         func(c *rest.Config) { c.NextProtos = []string{"http/1.1"} },
		"UserAgent":          func(c *rest.Config) { c.UserAgent = "mine/1" },
		"DisableCompression": func(c *rest.Config) { c.DisableCompression = true },
		"Transport":          func(c *rest.Config) { c.CAData, c.BearerToken, c.Transport = nil, "token", w.Client().Transport },
		"Transport, and a CA": func(c *rest.Config) {
			c.Transport = w.Client().Transport
		},
		"Transport, which is a function": func(c *rest.Config) { c.CAData, c.Transport = nil, withHeader(w.Client().Transport, "X-Own", "yes") },
		"WrapTransport": func(c *rest.Config) {
			c.BearerToken = "token"
			c.Wrap(func(next http.RoundTripper) http.RoundTripper { return withHeader(next, "X-Wrapped", "yes") })
		},
		"Dial":  func(c *rest.Config) { c.Host, c.Dial = "https://127.0.0.1:1", elsewhere },
		"Proxy": func(c *rest.Config) { c.Proxy = func(*http.Request) (*url.URL, error) { return nil, os.ErrPermission } },
	}
	for name, vary := range variants {
		t.Run(name, func(t *testing.T) {
			cfg := w.config()
			vary(cfg)
			_, err := list(t.Context(), kube.HTTP[*corev1.Pod](cfg, pods, kube.Query{Namespace: "prod"}))
			ours := w.saw(err)

			core, theirErr := corev1client.NewForConfig(cfg)
			if theirErr == nil {
				_, theirErr = core.Pods("prod").List(t.Context(), metav1.ListOptions{Limit: 500})
			}
			if theirs := w.saw(theirErr); ours != theirs {
				t.Errorf("ours:   %s (%v)\ntheirs: %s (%v)", ours, err, theirs, theirErr)
			}
		})
	}

	// A field that client-go adds must get a variant, or a reason to have none.
	noVariant := []string{
		"Timeout", "QPS", "Burst", "RateLimiter", // ignored on purpose
		"WarningHandler", "WarningHandlerWithContext", // tested below
		"AuthConfigPersister", "NegotiatedSerializer", // they do not shape a request
		"ContentConfig", "TLSClientConfig", // their own fields have variants
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[rest.Config]()) {
		if field.IsExported() && variants[field.Name] == nil && !slices.Contains(noVariant, field.Name) {
			t.Errorf("rest.Config.%s is not compared", field.Name)
		}
	}
}

func TestARenewedClientCertificateIsUsedForTheNextRequest(t *testing.T) {
	w := newWitness(t)
	oldCert, oldKey := clientCertificate(t, "old")
	newCert, newKey := clientCertificate(t, "new")
	cfg := w.config()
	cfg.CertFile, cfg.KeyFile = fileWith(t, oldCert), fileWith(t, oldKey)
	b := kube.HTTP[struct{}](cfg, pods, kube.Query{})
	var run source.Run
	defer run.End()
	expectClient := func(name string) {
		t.Helper()
		_, err := b.List(t.Context(), source.ListRequest{Run: &run}, nil)
		if got := w.saw(err); !strings.Contains(got, "client="+name) {
			t.Errorf("the server saw %s (%v), want the %s certificate", got, err, name)
		}
	}
	expectClient("old")
	must.OK(t, os.WriteFile(cfg.CertFile, newCert, 0o600))
	expectClient("old") // the key has not been replaced yet
	must.OK(t, os.WriteFile(cfg.KeyFile, newKey, 0o600))
	expectClient("new")
}

type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

func (w *warnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	*w = append(*w, text)
}

func TestAWarningGoesToTheHandlerOrTheLogOnce(t *testing.T) {
	const warning = "v1 Pod is deprecated"
	server, err := kubetest.NewServer(kubetest.Options{Warning: warning, StreamingLists: kubetest.StreamingListsOff})
	must.OK(t, err)
	defer server.Close()
	for name, set := range map[string]func(*rest.Config, *warnings){
		"handler":              func(c *rest.Config, w *warnings) { c.WarningHandler = w },
		"handler with context": func(c *rest.Config, w *warnings) { c.WarningHandlerWithContext = w },
		"log":                  func(*rest.Config, *warnings) {},
	} {
		var got warnings
		cfg := server.Config()
		set(cfg, &got)
		core, logs := observer.New(zap.WarnLevel)
		s := kubestream.Watch(t.Context(), cfg, pods, kube.Query{}, kubestream.Options[struct{}]{Logger: zap.New(core)})
		if ev := <-s.Events(); ev.Type != stream.Synced {
			t.Errorf("%s: got %v", name, ev)
		}
		s.Close()
		for _, entry := range logs.All() {
			got = append(got, fmt.Sprint(entry.ContextMap()["warning"]))
		}
		if !slices.Equal(got, warnings{warning}) || (logs.Len() == 1) != (name == "log") {
			t.Errorf("%s: got %q, of which %d in the log", name, got, logs.Len())
		}
	}
}

func TestExecConfigsThatDifferInTheClusterExtensionKeepTheirOwnCertificates(t *testing.T) {
	w, dir := newWitness(t), t.TempDir()
	for _, user := range []string{"first", "second"} {
		certPEM, keyPEM := clientCertificate(t, user)
		plugin := echoPlugin(fmt.Sprintf(`{"clientCertificateData":%q,"clientKeyData":%q}`, certPEM, keyPEM))
		must.OK(t, os.WriteFile(filepath.Join(dir, user), []byte(plugin.Args[1]), 0o600))
		plugin.Command, plugin.Args = "sh", []string{"-c", `case "$KUBERNETES_EXEC_INFO" in *tenant-first*) cat "$0/first";; *) cat "$0/second";; esac`, dir}
		plugin.ProvideClusterInfo, plugin.Config = true, &runtime.Unknown{Raw: []byte(`{"name":"tenant-` + user + `"}`), ContentType: runtime.ContentTypeJSON}
		cfg := w.config()
		cfg.ExecProvider = plugin

		var run source.Run
		defer run.End() // so the first user's connection is still open when the second asks
		_, err := kube.HTTP[struct{}](cfg, pods, kube.Query{}).List(t.Context(), source.ListRequest{Run: &run}, nil)
		if got := w.saw(err); !strings.Contains(got, "client="+user) {
			t.Errorf("the server saw %s (%v), want the certificate of the %s user", got, err, user)
		}
	}
}
