package transport

import (
	"context"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

const (
	// Together these notice a dead HTTP/2 connection in 25 s.
	pingAfter   = 15 * time.Second
	pingTimeout = 10 * time.Second

	dialTimeout = 10 * time.Second

	// connectionWindow is far above the 4 MiB that each stream may leave unread, so that
	// stalled readers cannot block the other streams of a connection.
	connectionWindow = math.MaxInt32 - 1<<20
)

// A link is a transport, which over HTTP/2 has one connection. It carries no tokens: each
// client puts its own wrappers on top.
type link[S any] struct {
	server  *server[S]
	base    http.RoundTripper
	close   func()
	created time.Time
	shared  S

	connecting atomic.Bool
	connected  chan struct{} // closed when the first request has got a connection, or has failed

	// The pool's lock guards the rest.
	number   uint64 // among the links of its server
	clients  int
	requests int  // that are open
	retired  bool // it takes no new requests
}

func newLink[S any](s *server[S]) (*link[S], error) {
	l := &link[S]{server: s, created: time.Now(), connected: make(chan struct{})}
	cfg := *s.config
	cfg.AuthProvider = nil // it only wraps requests

	if own := cfg.Transport; own != nil {
		config, err := cfg.TransportConfig()
		if err == nil {
			_, err = transport.New(&transport.Config{Transport: own, TLS: config.TLS}) // it refuses TLS settings beside a transport
		}
		l.base, l.close = own, (&http.Client{Transport: own}).CloseIdleConnections
		l.connecting.Store(true)
		close(l.connected)
		return l, err
	}

	dial := cfg.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	unpacked := new(atomic.Int64)
	tracker := connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return newSocket(conn, unpacked), err
	})
	var closed atomic.Bool
	// An exec plugin wraps this dialer in its own, so the socket stays next to the TCP connection.
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := tracker.DialContext(ctx, network, address)
		if closed.Load() { // net/http lets a dial outlive its request
			tracker.CloseAll()
		}
		return conn, err
	}
	config, err := cfg.TransportConfig()
	if err != nil {
		return nil, err
	}
	base, err := newTransport(config)
	l.base = base
	l.close = func() {
		closed.Store(true)
		tracker.CloseAll()
		base.CloseIdleConnections()
	}
	if !config.DisableCompression {
		l.base = gunzipping{base, unpacked}
	}
	return l, err
}

// newTransport honours the same settings and environment variables as client-go.
func newTransport(config *transport.Config) (*http.Transport, error) {
	tlsConfig, err := transport.TLSConfigFor(config)
	protocols := config.TLS.NextProtos
	base := &http.Transport{
		Proxy:               config.Proxy,
		DialContext:         config.DialHolder.Dial,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: dialTimeout,
		MaxIdleConnsPerHost: 1, // over HTTP/1.1, a probe that overlaps a health check would leave a third connection for good
		DisableCompression:  config.DisableCompression,
		ForceAttemptHTTP2:   os.Getenv("DISABLE_HTTP2") == "" && (len(protocols) == 0 || slices.Contains(protocols, "h2")),
		HTTP2: &http.HTTP2Config{
			SendPingTimeout:               secondsOr("HTTP2_READ_IDLE_TIMEOUT_SECONDS", pingAfter),
			PingTimeout:                   secondsOr("HTTP2_PING_TIMEOUT_SECONDS", pingTimeout),
			MaxReceiveBufferPerConnection: connectionWindow,
		},
	}
	if base.Proxy == nil {
		base.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	return base, err
}

func secondsOr(variable string, otherwise time.Duration) time.Duration {
	if seconds, err := strconv.Atoi(os.Getenv(variable)); err == nil {
		return time.Duration(seconds) * time.Second
	}
	return otherwise
}

// RoundTrip lets the first request connect alone. Until net/http knows that the server speaks
// HTTP/2, it dials once for every request, and then throws all but one connection away.
func (l *link[S]) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if l.connecting.CompareAndSwap(false, true) {
		connected := sync.OnceFunc(func() { close(l.connected) })
		defer connected()
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected() }}
		return l.base.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, trace)))
	}
	select {
	case <-l.connected:
		return l.base.RoundTrip(req)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// WrappedRoundTripper lets a user's wrapper find the transport, as it can in client-go.
func (l *link[S]) WrappedRoundTripper() http.RoundTripper { return l.base }
