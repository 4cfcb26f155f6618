package balance

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// connectTimeout allows for one lost packet inside a cluster. A node that has died answers nothing, and its
	// pods stay ready for most of a minute, so a request should not wait long before it tries another address.
	connectTimeout = 3 * time.Second

	// avoidFor is how long an address is passed over after a connection to it could not be made.
	avoidFor = 5 * time.Second

	// drainInterval is how often a withdrawn address is checked for connections that have become idle.
	drainInterval = time.Second
)

// A backend is one address, with its connections. Its transport dials that address whatever
// the URL says, so the Host header and the name that TLS verifies are still those of the URL.
type backend struct {
	address   netip.AddrPort
	transport *http.Transport
	dialer    func(ctx context.Context, network, address string) (net.Conn, error)

	inUse    context.Context // ends when the address is withdrawn
	endUse   context.CancelFunc
	open     atomic.Int64              // how many connections are open or being dialled
	failedAt atomic.Pointer[time.Time] // nil unless the address is avoided
}

func newBackend(address netip.AddrPort, opts Options) *backend {
	transport := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:       opts.TLS.Clone(), // a transport changes its config
		TLSHandshakeTimeout:   10 * time.Second,
		ForceAttemptHTTP2:     true,
		MaxIdleConnsPerHost:   100,
		IdleConnTimeout:       90 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
	if opts.Configure != nil {
		opts.Configure(transport)
	}
	b := &backend{address: address, transport: transport, dialer: transport.DialContext}
	if b.dialer == nil {
		b.dialer = new(net.Dialer).DialContext
	}
	b.inUse, b.endUse = context.WithCancel(context.Background())
	transport.DialContext = b.dial
	transport.Proxy, transport.DialTLSContext = nil, nil
	return b
}

// dial gives up when the address is withdrawn, since the address of a deleted pod often answers nothing.
func (b *backend) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(b.inUse, cancel)
	defer stop()

	b.open.Add(1) // before the check, so that drain cannot miss this connection
	conn, err := net.Conn(nil), b.inUse.Err()
	if err == nil {
		conn, err = b.dialer(ctx, network, b.address.String())
	}
	if err == nil {
		return &countedConn{Conn: conn, uncount: sync.OnceFunc(func() { b.open.Add(-1) })}, nil
	}
	b.open.Add(-1)
	if b.inUse.Err() != nil {
		return nil, fmt.Errorf("balance: the address %s has been withdrawn", b.address)
	}
	return nil, err
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (c *countedConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}

func (b *backend) avoid() { b.failedAt.Store(new(time.Now())) }

func (b *backend) isAvoided() bool {
	failedAt := b.failedAt.Load()
	if failedAt == nil {
		return false
	}
	if time.Since(*failedAt) < avoidFor {
		return true
	}
	b.failedAt.CompareAndSwap(failedAt, nil)
	return false
}

func (b *backend) withdraw() {
	b.endUse()
	b.drain()
}

// drain closes the idle connections, again and again until none is open. A transport does
// not say when an HTTP/2 connection becomes idle, and polling costs the requests nothing.
func (b *backend) drain() {
	b.transport.CloseIdleConnections()
	if b.open.Load() > 0 {
		time.AfterFunc(drainInterval, b.drain)
	}
}
