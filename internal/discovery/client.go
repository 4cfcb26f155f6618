// Package discovery finds the kinds that a server has, and resolves their names as kubectl does.
//
// A [Client] reads the server's discovery documents into a [Catalog], which resolves names.
// [Follow] reads them again and again, for a stream whose kinds come and go.
//
// client-go's discovery client and REST mapper would do most of this. But they import
// the scheme of every API group, which doubles the size of a program.
package discovery

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/kubestream/kubestream/source"
)

const (
	// DocumentAge is how long one answer of the server serves all who ask for it.
	DocumentAge = 500 * time.Millisecond

	// serverTimeout is how long the server may take to begin an answer.
	serverTimeout = 10 * time.Second
	// groupTimeout is the same for one group. It bounds the delay that a hanging aggregated API can cause.
	groupTimeout = 5 * time.Second
	// bodyTimeout is for the rest of the answer, which can be megabytes on a slow link.
	bodyTimeout = 30 * time.Second

	maxDocumentSize = 64 << 20

	corePath, groupsPath = "api/v1", "apis"

	// With aggregated discovery, one document has the resources of all groups. Servers have it since Kubernetes 1.30.
	acceptAggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
)

// A Client reads the discovery documents of one server. It may be used concurrently.
// Its errors have the classes of package source.
type Client struct {
	config    *rest.Config
	server    *url.URL
	transport http.RoundTripper
	base      http.RoundTripper // under all wrappers

	fetching  singleflight.Group
	documents sync.Map // from a path to its *document
}

// A document is an APIResourceList, an APIGroupList or an APIGroupDiscoveryList.
type document struct {
	Resources  []metav1.APIResource               `json:"resources"`
	Groups     []metav1.APIGroup                  `json:"groups"`
	Aggregated []apidiscoveryv2.APIGroupDiscovery `json:"items"`

	etag    string
	fetched time.Time
}

// NewClient makes no request.
func NewClient(cfg *rest.Config) (*Client, error) {
	if cfg == nil || cfg.Host == "" {
		return nil, fatal(errors.New("there is no rest.Config that names its server"))
	}
	config := *cfg // not rest.CopyConfig, which writes to the original's ExecProvider
	server, _, err := rest.DefaultServerUrlFor(&config)
	if err != nil {
		// The error is left out, since it quotes the address, which may hold a password.
		return nil, fatal(errors.New("the address of the server is neither a URL nor a host and port"))
	}
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	c := &Client{config: cfg, server: server}
	config.WrapTransport = transport.Wrappers(func(base http.RoundTripper) http.RoundTripper {
		c.base = base
		return timeLimited{base}
	}, cfg.WrapTransport)
	c.transport, err = rest.TransportFor(&config)
	if err != nil {
		return nil, fatal(err)
	}
	return c, nil
}

// Config returns the config that the client was made from.
func (c *Client) Config() *rest.Config { return c.config }

// Close closes the idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.base) }

// document returns when ctx ends, even if the request is held up in an exec plugin.
func (c *Client) document(ctx context.Context, path string) (*document, error) {
	result := c.fetching.DoChan(path, func() (any, error) {
		stored, _ := c.documents.Load(path)
		known, _ := stored.(*document)
		if known != nil && time.Since(known.fetched) < DocumentAge {
			return known, nil
		}
		d, err := c.fetch(ctx, path, known)
		if apierrors.IsUnauthorized(err) { // which has made an exec plugin renew the credentials
			d, err = c.fetch(ctx, path, known)
		}
		if err != nil {
			return nil, err
		}
		d.fetched = time.Now()
		c.documents.Store(path, d)
		return d, nil
	})
	select {
	case r := <-result:
		d, _ := r.Val.(*document)
		return d, r.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// fetch returns a copy of known if the server's document has not changed. Known may be nil.
func (c *Client) fetch(ctx context.Context, path string, known *document) (*document, error) {
	header := http.Header{"Accept": {"application/json"}}
	if path == groupsPath {
		header.Set("Accept", acceptAggregated)
	}
	if known != nil && known.etag != "" {
		header.Set("If-None-Match", known.etag)
	}
	// The transport is used directly, since a client would follow a redirect with the credentials.
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.JoinPath(path).String(), nil)
	if err != nil {
		return nil, fatal(err)
	}
	req.Header = header
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, c.unanswered(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotModified && known != nil {
		return new(*known), nil
	}
	if resp.StatusCode != http.StatusOK {
		return nil, c.refusal(path, resp.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxDocumentSize))
	if err != nil {
		return nil, c.unanswered(err)
	}
	d := &document{etag: resp.Header.Get("ETag")}
	err = json.Unmarshal(body, d)
	lacksContent := path == corePath && d.Resources == nil || path == groupsPath && d.Groups == nil && d.Aggregated == nil
	if err != nil || lacksContent {
		return nil, &source.Error{Class: source.Busy, Err: fmt.Errorf("%s answered for /%s, but not as an API server", c.server.Host, path)}
	}
	return d, nil
}

func (c *Client) unanswered(err error) error {
	if strings.Contains(err.Error(), "getting credentials") { // client-go has no type for a failed exec plugin
		return &source.Error{Class: source.Refused, Err: err}
	}
	class := source.Lost
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		class = source.Refused
	}
	return &source.Error{Class: class, Err: fmt.Errorf("cannot reach the API server at %s: %w", c.server.Host, err)}
}

// refusal leaves the body out, since a proxy's error page may repeat the credentials.
func (c *Client) refusal(path string, code int) error {
	message := fmt.Sprintf("%s answered %d %s for /%s", c.server.Host, code, http.StatusText(code), path)
	err := &source.Error{Class: source.Busy, Err: &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(code), Message: message}}}
	if code == http.StatusUnauthorized || code == http.StatusForbidden {
		err.Class = source.Refused
		err.Unconfirmed = code == http.StatusForbidden // a server that is starting has not loaded its roles
	}
	return err
}

func fatal(err error) error { return &source.Error{Class: source.Fatal, Err: err} }

// timeLimited sits beneath the exec plugin, so the time that a login takes does not count.
type timeLimited struct{ next http.RoundTripper }

func (t timeLimited) RoundTrip(req *http.Request) (*http.Response, error) {
	timeout := serverTimeout
	if strings.Contains(req.URL.Path, "/apis/") {
		timeout = groupTimeout
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)) })
	release := func() {
		timer.Stop()
		cancel(nil)
	}
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		defer release()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	timer.Reset(bodyTimeout)
	resp.Body = releasingBody{resp.Body, release}
	return resp, nil
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
