package kube

import (
	"context"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

const (
	// Together these notice a dead HTTP/2 connection in 25 s.
	pingAfter   = 15 * time.Second
	pingTimeout = 10 * time.Second

	dialTimeout = 10 * time.Second
)

// A connector gives a backend connections of its own. client-go's shared ones could
// not be closed when a stream stalls or ends, and are slower to notice a dead peer.
type connector struct {
	config *rest.Config

	mu      sync.Mutex
	current *link
}

// A link is a transport and its connections. Each new one reads the config's token,
// certificate and CA files afresh.
type link struct {
	http.RoundTripper
	close    func()
	requests int
}

// acquire returns the link for one request, and the function to call when that is over.
func (c *connector) acquire() (http.RoundTripper, func(), error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		l, err := newLink(c.config)
		if err != nil {
			return nil, nil, err
		}
		c.current = l
	}
	l := c.current
	l.requests++
	return l, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if l.requests--; l.requests == 0 && l != c.current {
			l.close()
		}
	}, nil
}

// Disconnect implements [source.Disconnecter].
func (c *connector) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && c.current.requests == 0 {
		c.current.close()
	}
	c.current = nil
}

func newLink(cfg *rest.Config) (*link, error) {
	config, err := cfg.TransportConfig()
	if err != nil {
		return nil, err
	}
	if own := config.Transport; own != nil {
		wrapped, err := transport.New(config)
		closeIdle := (&http.Client{Transport: own}).CloseIdleConnections
		return &link{RoundTripper: wrapped, close: closeIdle}, err
	}

	tlsConfig, err := transport.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	dial := (&net.Dialer{Timeout: dialTimeout}).DialContext
	if config.DialHolder != nil {
		dial = config.DialHolder.Dial
	}
	tracker := connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return newSocket(conn), err
	})
	closed, markClosed := context.WithCancel(context.Background())
	base := &http.Transport{
		Proxy:               config.Proxy,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: dialTimeout,
		DisableCompression:  config.DisableCompression,
		ForceAttemptHTTP2:   allowsHTTP2(config),
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := tracker.DialContext(ctx, network, address)
			if closed.Err() != nil { // net/http lets a dial outlive its request
				tracker.CloseAll()
			}
			return conn, err
		},
	}
	if base.Proxy == nil {
		base.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	wrapped, err := transport.HTTPWrappersForConfig(config, base)
	return &link{RoundTripper: wrapped, close: func() {
		markClosed()
		tracker.CloseAll()
		base.CloseIdleConnections()
	}}, err
}

// allowsHTTP2 honours the same switches as client-go.
func allowsHTTP2(config *transport.Config) bool {
	protocols := config.TLS.NextProtos
	return os.Getenv("DISABLE_HTTP2") == "" && (len(protocols) == 0 || slices.Contains(protocols, "h2"))
}
