package transport

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// youngLink is the age below which a client stays on a shared link after an error.
// Otherwise a few forbidden watches would keep making new connections.
const youngLink = time.Minute

// A ConfigError says that no request can be made with a config, as when its CA file is missing.
type ConfigError struct{ Err error }

func (e *ConfigError) Error() string { return e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

var errClosed = errors.New("the stream has ended")

// A Client is one stream's use of a pool. It is safe for concurrent use.
type Client[S any] struct {
	pool   *Pool[S]
	config *rest.Config

	mu       sync.Mutex // is taken before the pool's lock
	closed   bool
	server   *server[S]
	link     *link[S]
	left     uint64        // the number of the last link that was left after a failure
	http     *http.Client  // the config's credentials and wrappers on top of link
	login    chan struct{} // closed when an abandoned request has left the credential plugin
	warnings map[string]bool
}

// NewClient returns a client that connects at its first request. The caller must close it.
func (p *Pool[S]) NewClient(cfg *rest.Config) *Client[S] { return &Client[S]{pool: p, config: cfg} }

// Shared returns what the clients of the present link share, or nil if the client has no link.
func (c *Client[S]) Shared() *S {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.chooseLink() != nil {
		return nil
	}
	return &c.link.shared
}

// Multiplexed reports whether the server's last response came over HTTP/2.
func (c *Client[S]) Multiplexed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	return c.server != nil && !c.server.http1
}

// beginRequest returns the link and the client for a request. The caller must call endRequest.
func (c *Client[S]) beginRequest() (*link[S], *http.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, nil, errClosed
	}
	err := c.chooseLink()
	if err == nil && c.http == nil {
		c.http, err = c.newHTTPClient()
	}
	if err != nil {
		return nil, nil, &ConfigError{err}
	}
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.link.requests++
	return c.link, c.http, nil
}

func (c *Client[S]) endRequest(l *link[S]) {
	c.pool.mu.Lock()
	l.requests--
	unused := l.removeIfUnused()
	c.pool.mu.Unlock()
	if unused {
		l.close()
	}
}

// chooseLink moves to another link if the present one should take no more requests. The caller holds c.mu.
func (c *Client[S]) chooseLink() error {
	// A renewal may have replaced the certificate but not yet the key. The old pair serves meanwhile.
	if err := c.chooseServer(); c.server == nil {
		return err
	}
	c.pool.mu.Lock()
	l := c.link
	good := l != nil && l.server == c.server && !l.retired && l.clients <= c.server.slots()
	c.pool.mu.Unlock()
	if good {
		return nil
	}

	c.releaseSlot()
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	var err error
	c.link, err = c.server.takeSlot(c.left)
	return err
}

// chooseServer reads the TLS files again, so that new requests use a renewed certificate or CA. The caller holds c.mu.
func (c *Client[S]) chooseServer() error {
	cfg := *c.config
	if err := rest.LoadTLSFiles(&cfg); err != nil {
		return err
	}
	key, err := keyOf(&cfg)
	if err != nil || c.server != nil && c.server.key == key {
		return err
	}
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	renewed, err := c.pool.acquire(key, &cfg)
	if err != nil {
		return err
	}
	if c.server != nil {
		c.pool.release(c.server)
	}
	c.server, c.left = renewed, 0
	return nil
}

// releaseSlot leaves the link, if there is one. The caller holds c.mu.
func (c *Client[S]) releaseSlot() {
	l := c.link
	if l == nil {
		return
	}
	c.link, c.http = nil, nil
	c.pool.mu.Lock()
	l.clients--
	unused := l.removeIfUnused()
	c.pool.mu.Unlock()
	if unused {
		l.close()
	}
}

// Leave makes the next request take another connection, which may lead to a better replica.
// Retire says that the link was silent, and makes its other clients leave it too. Open requests stay where they are.
func (c *Client[S]) Leave(retire bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.link
	if l == nil || retire && time.Since(l.created) < time.Second {
		return // a link that new has not been silent: the client has just come from one that another has retired
	}
	c.pool.mu.Lock()
	l.retired = l.retired || retire
	stay := !l.retired && l.clients > 1 && time.Since(l.created) < youngLink
	c.pool.mu.Unlock()
	if !stay {
		c.left = l.number
		c.releaseSlot()
	}
}

// Close gives up the client's link. Its connection is closed once nothing else uses it.
func (c *Client[S]) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.releaseSlot()
	if c.server != nil {
		c.pool.mu.Lock()
		defer c.pool.mu.Unlock()
		c.pool.release(c.server)
		c.server = nil
	}
}

// newHTTPClient puts the config's credentials and wrappers on top of the link. It reads the token file again.
func (c *Client[S]) newHTTPClient() (*http.Client, error) {
	cfg := *c.config
	// client-go puts a credential plugin outside the config's wrappers, and so outside this one.
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return afterLogin{next} })
	wrapped, err := rest.HTTPWrappersForConfig(&cfg, c.link)
	if err != nil {
		return nil, err
	}
	return &http.Client{Transport: wrapped, CheckRedirect: checkRedirect}, nil
}

// checkRedirect follows a resource that has moved on the same server. The transport would take
// the credentials to any other, and 302 and 303 usually lead to a login page.
func checkRedirect(req *http.Request, via []*http.Request) error {
	const mostRedirects = 10
	first, code := via[0].URL, req.Response.StatusCode
	if len(via) >= mostRedirects || req.URL.Scheme != first.Scheme || req.URL.Host != first.Host ||
		code == http.StatusFound || code == http.StatusSeeOther {
		return http.ErrUseLastResponse
	}
	return nil
}

// RefreshCredentials makes the next request read the token file again. It reports whether
// that request could have other credentials than the last one.
func (c *Client[S]) RefreshCredentials() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.http = nil
	return c.hasPlugin() || c.config.BearerTokenFile != "" || c.config.CertFile != ""
}

// Rotated reports whether err is that of a connection which client-go has closed, as it does when an exec plugin
// returns a new certificate. If net/http was writing just then, it reports that with an error that it does not export.
func (c *Client[S]) Rotated(err error) bool {
	return err != nil && c.config.ExecProvider != nil &&
		(errors.Is(err, net.ErrClosed) || strings.Contains(err.Error(), "force closed via ClientConn.Close"))
}

func (c *Client[S]) hasPlugin() bool {
	return c.config.ExecProvider != nil || c.config.AuthProvider != nil
}
