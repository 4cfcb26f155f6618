package kube

import (
	"context"
	"net/http"
	"sync"

	"go.uber.org/zap"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/call"
)

// A connector is one backend's use of the pool. It holds a server from its first
// request until it is disconnected.
type connector struct {
	config *rest.Config

	mu       sync.Mutex
	server   *server
	link     *link
	client   *http.Client  // the config's wrappers on top of link
	login    chan struct{} // closed when an abandoned request has left the credential plugin
	warnings map[string]bool
}

// acquire returns the link and the client for one request. The caller must release the link.
// If beside is a link that is still open, the request uses that one.
func (c *connector) acquire(beside *link) (*link, *http.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, err := c.reserve(beside)
	if err != nil {
		return nil, nil, err
	}
	if l != c.link || c.client == nil {
		client, err := c.newClient(l)
		if err != nil {
			l.release()
			return nil, nil, err
		}
		c.link, c.client = l, client
	}
	return l, c.client, nil
}

// reserve reads the TLS files again, so that new requests use a renewed certificate or CA.
func (c *connector) reserve(beside *link) (*link, error) {
	cfg := *c.config
	var key serverKey
	err := rest.LoadTLSFiles(&cfg)
	if err == nil {
		key, err = keyOf(&cfg, c)
	}

	held := c.server
	defer func() {
		if held != nil && held != c.server {
			held.change(func() { held.holders-- })
		}
	}()
	pool.Lock()
	defer pool.Unlock()
	if err == nil && (held == nil || held.key != key) {
		var renewed *server
		if renewed, err = hold(key, &cfg); err == nil {
			c.server = renewed
		}
	}
	// A renewal may have replaced the certificate but not yet the key. The old pair serves meanwhile.
	if c.server == nil {
		return nil, err
	}
	l := beside
	if l == nil || l.requests == 0 && l.retired {
		if l, err = c.server.pick(c.link); err != nil {
			return nil, err
		}
	}
	l.requests++
	return l, nil
}

// newClient puts the config's credentials and wrappers on top of l. It reads the token file again.
func (c *connector) newClient(l *link) (*http.Client, error) {
	cfg := *c.config
	// client-go puts a credential plugin outside the config's wrappers, and so outside this one.
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return afterLogin{next} })
	wrapped, err := rest.HTTPWrappersForConfig(&cfg, l)
	return &http.Client{Transport: wrapped, CheckRedirect: checkRedirect}, err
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

func (c *connector) hasPlugin() bool {
	return c.config.ExecProvider != nil || c.config.AuthProvider != nil
}

// Disconnect implements [source.Disconnecter].
func (c *connector) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held := c.server; held != nil {
		held.change(func() { held.holders-- })
	}
	c.server, c.link, c.client = nil, nil, nil
}

// warn passes each of the server's warnings on, once.
func (c *connector) warn(ctx context.Context, header http.Header) {
	const mostRemembered = 100
	warnings, _ := utilnet.ParseWarningHeaders(header["Warning"]) // like client-go, ignore those that are malformed
	for _, warning := range warnings {
		c.mu.Lock()
		isNew := !c.warnings[warning.Text] && len(c.warnings) < mostRemembered
		if isNew {
			if c.warnings == nil {
				c.warnings = map[string]bool{}
			}
			c.warnings[warning.Text] = true
		}
		c.mu.Unlock()
		switch cfg := c.config; {
		case !isNew:
		case cfg.WarningHandlerWithContext != nil:
			cfg.WarningHandlerWithContext.HandleWarningHeaderWithContext(ctx, warning.Code, warning.Agent, warning.Text)
		case cfg.WarningHandler != nil:
			cfg.WarningHandler.HandleWarningHeader(warning.Code, warning.Agent, warning.Text)
		default:
			call.Of(ctx).Logger.Warn("the server sent a warning", zap.String("warning", warning.Text))
		}
	}
}
