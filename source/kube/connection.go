package kube

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source"
)

// connectionAttempts is after how many failures in a row a stream connects again, even if none pointed to the connection.
const connectionAttempts = 3

// A connector is one run's use of the pool. It holds a server from its first request until it is
// closed, and has a seat on one of that server's links.
type connector struct {
	config   *rest.Config
	failures int // since a watch last worked

	mu       sync.Mutex
	server   *server
	link     *link
	left     uint64        // the number of the last link that was left after a failure
	client   *http.Client  // the config's wrappers on top of link
	login    chan struct{} // closed when an abandoned request has left the credential plugin
	warnings map[string]bool
}

// acquire returns the link and the client for a request. Unless the connector must stay
// where its open watch is, it first moves to the best link.
func (c *connector) acquire(stay bool) (*link, *http.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	if !stay || c.link == nil {
		err = c.move()
	}
	if err == nil && c.client == nil {
		c.client, err = c.newClient()
	}
	if err != nil {
		return nil, nil, &source.Error{Class: source.Refused, Err: err}
	}
	return c.link, c.client, nil
}

// move reads the TLS files again, so that new requests use a renewed certificate or CA.
func (c *connector) move() error {
	cfg := *c.config
	var key configKey
	err := rest.LoadTLSFiles(&cfg)
	if err == nil {
		key, err = keyOf(&cfg)
	}

	closeOld := func() {}
	defer func() { closeOld() }()
	pool.Lock()
	defer pool.Unlock()
	if err == nil && (c.server == nil || c.server.key != key) {
		var renewed *server
		if renewed, err = hold(key, &cfg); err == nil {
			if c.server != nil {
				c.server.release()
			}
			c.server, c.left = renewed, 0
		}
	}
	// A renewal may have replaced the certificate but not yet the key. The old pair serves meanwhile.
	if c.server == nil {
		return err
	}
	if l := c.link; l != nil && l.server == c.server && !l.retired && l.seated <= c.server.seats() {
		return nil
	}
	closeOld = c.stand()
	c.link, err = c.server.sit(c.left)
	return err
}

// stand gives up the seat, if there is one. The caller holds c.mu and the pool's lock, and calls then after it has released the latter.
func (c *connector) stand() (then func()) {
	l := c.link
	if c.link, c.client = nil, nil; l == nil {
		return func() {}
	}
	return l.leave()
}

// failed is [source.Abilities.Failed]. It leaves the connection, since another may lead to a better replica.
// A server that says "list again" or "slow down" is working, so it gets a few more chances. Silence
// counts for more than an error, which may concern only this stream: the link's other streams leave it too,
// each when its watch ends.
func (c *connector) failed(err error) {
	if c.failures++; (source.ClassOf(err) == source.Expired || overloaded(err)) && c.failures < connectionAttempts {
		return
	}
	c.failures = 0
	c.change(func() func() {
		l := c.link
		if l == nil {
			return func() {}
		}
		l.retired = l.retired || errors.Is(err, source.ErrStalled)
		if !l.retired && l.seated > 1 && time.Since(l.created) < youngLink {
			return func() {}
		}
		c.left = l.number
		return c.stand()
	})
}

func (c *connector) close() {
	c.change(func() func() {
		then := c.stand()
		if c.server != nil {
			c.server.release()
			c.server = nil
		}
		return then
	})
}

// change runs do with both locks, and the function that it returns with neither.
func (c *connector) change(do func() (then func())) {
	c.mu.Lock()
	pool.Lock()
	then := do()
	pool.Unlock()
	c.mu.Unlock()
	then()
}

// withServer calls do under both locks, unless there has been no request yet.
func (c *connector) withServer(do func(*server)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pool.Lock()
	defer pool.Unlock()
	if c.server != nil {
		do(c.server)
	}
}

// learn changes what is known of the route to the server.
func (c *connector) learn(change func(*route)) {
	c.withServer(func(s *server) { change(&s.route) })
}

func (c *connector) overHTTP1() (is bool) {
	c.withServer(func(s *server) { is = s.http1 })
	return is
}

func (c *connector) route() (known route) {
	c.withServer(func(s *server) { known = s.route })
	return known
}

// newClient puts the config's credentials and wrappers on top of the link. It reads the token file again.
func (c *connector) newClient() (*http.Client, error) {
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

// refreshCredentials makes the next request read the token file again. It reports whether
// that request could have other credentials than the last one.
func (c *connector) refreshCredentials() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client = nil
	return c.hasPlugin() || c.config.BearerTokenFile != "" || c.config.CertFile != ""
}

// rotated reports whether err is that of a connection which client-go has closed, as it does when an exec plugin
// returns a new certificate. If net/http was writing just then, it reports that with an error that it does not export.
func (c *connector) rotated(err error) bool {
	return err != nil && c.config.ExecProvider != nil &&
		(errors.Is(err, net.ErrClosed) || strings.Contains(err.Error(), "force closed via ClientConn.Close"))
}

func (c *connector) hasPlugin() bool {
	return c.config.ExecProvider != nil || c.config.AuthProvider != nil
}
