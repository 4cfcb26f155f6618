package balance_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream/balance"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A service is a set of servers on an in-memory network, and a client that balances over them. It is for a synctest bubble.
type service struct {
	t         *testing.T
	addresses memory.Collection[netip.AddrPort]
	http2     bool
	transport *balance.Transport

	mu       sync.Mutex
	replicas map[string]*replica // by address
}

// A replica answers with its name and the request's body.
type replica struct {
	name        string
	server      *http.Server
	conns       chan net.Conn
	closed      chan struct{}
	open, dials atomic.Int32
	requests    atomic.Int32

	refusing, silent, crashing atomic.Bool
	release                    chan struct{} // a request for /slow waits for it
}

func newService(t *testing.T, http2 bool) *service {
	return &service{t: t, http2: http2, replicas: map[string]*replica{}}
}

// onBothProtocols runs a test with HTTP/1.1 and with HTTP/2.
func onBothProtocols(t *testing.T, test func(*testing.T, *service)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newService(t, http2)) }) })
	}
}

func (s *service) protocols() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!s.http2)
	protocols.SetUnencryptedHTTP2(s.http2)
	return protocols
}

func (s *service) start() *service {
	s.transport = balance.Start(s.t.Context(), "web.prod.svc", eventtest.Of(s.addresses.Backend(nil)), balance.Options{
		Configure: func(t *http.Transport) { t.DialContext, t.Protocols, t.IdleConnTimeout = s.dial, s.protocols(), 0 },
	})
	s.t.Cleanup(s.transport.Close)
	return s
}

func (s *service) add(name string) *replica {
	r := &replica{name: name, conns: make(chan net.Conn), closed: make(chan struct{}), release: make(chan struct{})}
	r.server = &http.Server{Handler: r, Protocols: s.protocols(), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			r.open.Add(-1)
		}
	}}
	go func() { _ = r.server.Serve(r) }()
	s.t.Cleanup(func() { r.server.Close() })

	s.mu.Lock()
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(len(s.replicas) + 1)}), 8080)
	s.replicas[address.String()] = r
	s.mu.Unlock()
	s.addresses.Put("", name, address)
	synctest.Wait()
	return r
}

func (s *service) withdraw(r *replica) {
	s.addresses.Delete("", r.name)
	synctest.Wait()
}

func (s *service) dial(ctx context.Context, _, address string) (net.Conn, error) {
	s.mu.Lock()
	r := s.replicas[address]
	s.mu.Unlock()
	r.dials.Add(1)
	switch {
	case r.refusing.Load():
		return nil, syscall.ECONNREFUSED
	case r.silent.Load():
		<-ctx.Done()
		return nil, ctx.Err()
	}
	client, server := net.Pipe()
	r.open.Add(1)
	r.conns <- server
	return client, nil
}

func (r *replica) Accept() (net.Conn, error) {
	select {
	case conn := <-r.conns:
		return conn, nil
	case <-r.closed:
		return nil, net.ErrClosed
	}
}

func (r *replica) Close() error   { close(r.closed); return nil }
func (r *replica) Addr() net.Addr { return &net.TCPAddr{} }

func (r *replica) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.requests.Add(1)
	body, _ := io.ReadAll(req.Body)
	if r.crashing.Load() {
		panic(http.ErrAbortHandler)
	}
	if req.URL.Path == "/slow" {
		<-r.release
	}
	fmt.Fprintf(w, "%s%s", r.name, body)
}

// do returns the answer to one request.
func (s *service) do(method, path string, body io.Reader) (string, error) {
	req := must.Get(http.NewRequestWithContext(s.t.Context(), method, "http://web.prod.svc"+path, body))
	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

// expect sends twelve requests, and compares how many each replica has answered.
func (s *service) expect(want string) {
	s.t.Helper()
	counts := map[string]int{}
	for range 12 {
		answer, err := s.do(http.MethodGet, "/", nil)
		must.OK(s.t, err)
		counts[answer]++
	}
	if got := fmt.Sprint(counts); got != "map["+want+"]" {
		s.t.Fatalf("the answers are %s, want %s", got, want)
	}
}

// A streamedBody cannot be made again, like that of a proxied request.
type streamedBody struct {
	text   io.Reader
	closes atomic.Int32
}

func streamed(text string) *streamedBody { return &streamedBody{text: strings.NewReader(text)} }

func (b *streamedBody) Read(p []byte) (int, error) {
	if b.closes.Load() > 0 {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.text.Read(p)
}

func (b *streamedBody) Close() error {
	b.closes.Add(1)
	return nil
}
