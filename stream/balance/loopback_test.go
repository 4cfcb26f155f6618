package balance_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream/balance"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The tests in this file use real sockets and the real clock. The certificate of httptest is for example.com.

func startTLS(t *testing.T, http2 bool, handler http.HandlerFunc) (*httptest.Server, netip.AddrPort) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = http2
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, netip.MustParseAddrPort(server.Listener.Addr().String())
}

func trusting(t *testing.T, server *httptest.Server, host string, addresses *memory.Collection[netip.AddrPort]) *http.Client {
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	transport := balance.Start(t.Context(), host, eventtest.Of(addresses.Backend(nil)), balance.Options{TLS: &tls.Config{RootCAs: roots}})
	t.Cleanup(transport.Close)
	return &http.Client{Transport: transport}
}

func fetch(client *http.Client, method, url string, body io.Reader) (string, error) {
	resp, err := client.Do(must.Get(http.NewRequestWithContext(context.Background(), method, url, body)))
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

func TestTLSVerifiesTheNameOfTheService(t *testing.T) {
	server, address := startTLS(t, true, func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Proto, " ", req.Host, " ", req.TLS.ServerName)
	})
	var addresses memory.Collection[netip.AddrPort]
	addresses.Put("", "a", address)

	if got, err := fetch(trusting(t, server, "example.com", &addresses), http.MethodGet, "https://example.com/", nil); got != "HTTP/2.0 example.com example.com" {
		t.Errorf("got %q and %v", got, err)
	}
	// The certificate also has the address 127.0.0.1, which must not count.
	_, err := fetch(trusting(t, server, "web.prod.svc", &addresses), http.MethodGet, "https://web.prod.svc/", nil)
	if _, wrongName := errors.AsType[x509.HostnameError](err); !wrongName {
		t.Errorf("under another name, got %v", err)
	}
}

// Each old replica shuts down gracefully, without waiting for the client to learn that it is withdrawn.
// A POST is safe from that only if the replica first serves on for a moment, as with a preStop hook.
func TestARollingUpdateLosesNoRequest(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			t.Run(fmt.Sprint(method, " HTTP2=", http2), func(t *testing.T) { rollUnderLoad(t, http2, method) })
		}
	}
}

func rollUnderLoad(t *testing.T, http2 bool, method string) {
	const replicas, callers = 3, 4
	var (
		addresses memory.Collection[netip.AddrPort]
		servers   []*httptest.Server
		served    [3 * replicas]atomic.Int64
		answered  [callers]atomic.Int64
		stopped   atomic.Bool
		load      sync.WaitGroup
	)
	add := func() {
		index := len(servers)
		server, address := startTLS(t, http2, func(w http.ResponseWriter, req *http.Request) {
			served[index].Add(1)
			_, _ = io.Copy(w, req.Body)
		})
		servers = append(servers, server)
		addresses.Put("", strconv.Itoa(index), address)
	}
	await := func(holds func() bool) {
		for !holds() && !t.Failed() {
			time.Sleep(time.Millisecond)
		}
	}
	for range replicas {
		add()
	}
	client := trusting(t, servers[0], "example.com", &addresses)
	for caller := range callers {
		load.Go(func() {
			for !stopped.Load() {
				body, want := io.Reader(nil), ""
				if method == http.MethodPost {
					body, want = streamed("text"), "text"
				}
				if got, err := fetch(client, method, "https://example.com/", body); err != nil || got != want {
					t.Errorf("got %q and %v", got, err)
					return
				}
				answered[caller].Add(1)
			}
		})
	}

	for old := range len(served) - replicas {
		addresses.Delete("", strconv.Itoa(old))
		add()
		if method == http.MethodPost {
			// A request to the new replica shows that the client has seen the delete. Then each caller finishes what it had begun.
			await(func() bool { return served[old+replicas].Load() > 0 })
			for caller := range callers {
				before := answered[caller].Load()
				await(func() bool { return answered[caller].Load() > before })
			}
		}
		leaving := servers[old].Config
		load.Go(func() { _ = leaving.Shutdown(t.Context()) })
		await(func() bool { return served[old+replicas].Load() >= 10 })
	}
	stopped.Store(true)
	load.Wait()
}
