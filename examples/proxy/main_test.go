package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startPod starts a server that answers with its name and the request's body, and returns its slice of the Service prod/web.
func startPod(t *testing.T, name string) *discoveryv1.EndpointSlice {
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintf(w, "%s got %s", name, must.Get(io.ReadAll(req.Body)))
	}))
	t.Cleanup(pod.Close)
	at := netip.MustParseAddrPort(pod.Listener.Addr().String())
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{at.Addr().String()}}},
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(at.Port()))}},
	}
}

func TestTheProxyFollowsTheService(t *testing.T) {
	api := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer api.Close()
	listener := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- serve(ctx, listener, api.Config(), "prod", "web", "", zap.NewNop()) }()

	client := &http.Client{Transport: new(http.Transport)}
	defer client.CloseIdleConnections()
	post := func() string {
		resp, err := client.Do(must.Get(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+listener.Addr().String(), strings.NewReader("hello"))))
		must.OK(t, err)
		defer resp.Body.Close()
		return fmt.Sprintf("%d %s", resp.StatusCode, must.Get(io.ReadAll(resp.Body)))
	}
	// await lets only the earlier answer come before the wanted one.
	await := func(earlier, want string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			got := post()
			if got == want {
				return
			}
			if got != earlier || time.Now().After(deadline) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}

	await("", "502 ")
	a := startPod(t, "a")
	must.Get(api.Put(a))
	await("502 ", "200 a got hello")
	b := startPod(t, "b")
	must.Get(api.Put(b))
	await("200 a got hello", "200 b got hello")
	await("200 b got hello", "200 a got hello")

	stop()
	must.OK(t, <-ended)
}

func TestTheServiceMustBeNamed(t *testing.T) {
	var stderr strings.Builder
	if status := run(t.Context(), nil, &stderr); status != 2 || !strings.Contains(stderr.String(), "--service is required") {
		t.Errorf("got the status %d, and %q", status, &stderr)
	}
}
