package kubetest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// network runs the HTTP server and tracks its connections.
type network struct {
	inMemory bool
	address  string
	caPEM    []byte
	tls      *tls.Config
	http     *http.Server
	lastConn atomic.Uint64
	running  sync.WaitGroup // accept loops and connections

	mu       sync.Mutex
	closed   bool
	listener net.Listener // nil while down
	conns    map[*conn]struct{}
}

type connKey struct{}

func connOf(r *http.Request) *conn {
	c, _ := r.Context().Value(connKey{}).(*conn)
	return c
}

func unwrapTLS(c net.Conn) net.Conn {
	if t, ok := c.(*tls.Conn); ok {
		return t.NetConn()
	}
	return c
}

func newNetwork(opts Options, handler http.Handler) (*network, error) {
	cert, caPEM, err := newCertificate()
	if err != nil {
		return nil, err
	}
	// In memory the port stays zero, so a client that loses Dial reaches nobody.
	n := &network{inMemory: opts.InMemory, address: "127.0.0.1:0", caPEM: caPEM, conns: map[*conn]struct{}{}}
	n.tls = &tls.Config{
		Certificates:     []tls.Certificate{cert},
		NextProtos:       []string{"h2", "http/1.1"},
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256},
	}
	if opts.HTTP1 {
		n.tls.NextProtos = []string{"http/1.1"}
	}
	n.http = &http.Server{
		Handler: handler,
		// Broken connections are this server's purpose, not news.
		ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, unwrapTLS(c))
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				n.running.Done()
			}
		},
	}
	listener, err := n.listen()
	if err != nil {
		return nil, err
	}
	n.address = listener.Addr().String()
	n.start(listener)
	return n, nil
}

// newCertificate is valid in simulated time too, which starts in the year 2000.
func newCertificate() (tls.Certificate, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "kubetest"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA:        true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"localhost"},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}

func (n *network) listen() (net.Listener, error) {
	if n.inMemory {
		return newPipeListener(), nil
	}
	return net.Listen("tcp", n.address)
}

func (n *network) start(listener net.Listener) {
	n.listener = listener
	n.running.Go(func() {
		_ = n.http.Serve(tls.NewListener(trackingListener{listener, n}, n.tls)) // ends when the listener closes
	})
}

func (n *network) up() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errors.New("it is closed")
	}
	if n.listener != nil {
		return nil
	}
	listener, err := n.listen()
	if err == nil {
		n.start(listener)
	}
	return err
}

func (n *network) down() {
	n.mu.Lock()
	if n.listener != nil {
		_ = n.listener.Close()
		n.listener = nil
	}
	n.mu.Unlock()
	n.disconnect()
}

func (n *network) close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.down()
	n.running.Wait()
}

func (n *network) disconnect() {
	n.mu.Lock()
	conns := n.conns
	n.conns = map[*conn]struct{}{}
	n.mu.Unlock()
	for c := range conns {
		c.sever()
	}
}

func (n *network) blackHole() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		c.swallows.Store(true)
	}
}

// dial connects on the in-memory network.
func (n *network) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	n.mu.Lock()
	listener, _ := n.listener.(*pipeListener)
	n.mu.Unlock()
	err := os.NewSyscallError("connect", syscall.ECONNREFUSED)
	if listener != nil {
		client, server := newPipe()
		select {
		case listener.incoming <- server:
			return client, nil
		case <-listener.done:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: pipeAddr(), Err: err}
}

type trackingListener struct {
	net.Listener
	n *network
}

func (l trackingListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.n.mu.Lock()
	defer l.n.mu.Unlock()
	if l.n.listener != l.Listener {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	c := &conn{Conn: raw, n: l.n, id: l.n.lastConn.Add(1), done: make(chan struct{})}
	l.n.conns[c] = struct{}{}
	l.n.running.Add(1)
	return c, nil
}

// conn is the server's end of a connection, below TLS.
type conn struct {
	net.Conn
	n        *network
	id       uint64
	swallows atomic.Bool
	closed   atomic.Bool
	done     chan struct{}
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.swallows.Load() {
			return n, err
		}
		if err != nil {
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				c.sever()
			}
			return 0, err
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	if c.swallows.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// Close is swallowed by a black hole too, or the client would notice it.
func (c *conn) Close() error {
	if !c.swallows.Load() {
		c.sever()
	}
	return nil
}

func (c *conn) sever() {
	if c.closed.Swap(true) {
		return
	}
	// The socket goes first, so that no handler can end its response cleanly.
	_ = c.Conn.Close()
	close(c.done)
	c.n.mu.Lock()
	defer c.n.mu.Unlock()
	delete(c.n.conns, c)
}
