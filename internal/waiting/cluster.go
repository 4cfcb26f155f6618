package waiting

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/kubestream/kubestream/source"
)

const (
	// documentAge is how long one answer of discovery serves all the watches that ask for it.
	documentAge     = 500 * time.Millisecond
	documentTimeout = 30 * time.Second
	documentSize    = 64 << 20
)

var validAPIVersion = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z0-9][a-z0-9-]*$`)

// A cluster finds the resource of a kind. client-go's discovery client would do that too,
// but it imports the scheme of every API group, which doubles the size of a program.
type cluster struct {
	config    *rest.Config
	server    *url.URL
	transport http.RoundTripper
	base      http.RoundTripper // under all wrappers

	fetching  singleflight.Group
	documents sync.Map // from a path to its *document
}

// A document is an APIGroupList or an APIResourceList.
type document struct {
	Groups    []metav1.APIGroup    `json:"groups"`
	Resources []metav1.APIResource `json:"resources"`

	fetched time.Time
}

func newCluster(cfg *rest.Config) (*cluster, error) {
	if cfg == nil || cfg.Host == "" {
		return nil, errors.New("there is no rest.Config that names its server")
	}
	config := *cfg // not rest.CopyConfig, which writes to the original's ExecProvider
	server, _, err := rest.DefaultServerUrlFor(&config)
	if err != nil {
		return nil, errors.New("the rest.Config's Host is neither a URL nor a host and port") // which may hold a password
	}
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	c := &cluster{config: cfg, server: server}
	config.WrapTransport = transport.Wrappers(func(base http.RoundTripper) http.RoundTripper {
		c.base = base
		return base
	}, cfg.WrapTransport)
	c.transport, err = rest.TransportFor(&config)
	return c, err
}

func (c *cluster) close() { utilnet.CloseIdleConnectionsFor(c.base) }

// find returns the resource of a kind, or nil if the server does not have it yet. If the kind is
// not in the given version, another version will do: its objects are the same.
func (c *cluster) find(ctx context.Context, kind schema.GroupVersionKind) (*metav1.APIResource, error) {
	if found, err := c.findIn(ctx, kind); found != nil || err != nil {
		return found, err
	}
	// This also proves that the 404 came from the API server, and not from a proxy that has lost it.
	all, err := c.document(ctx, "apis")
	if err != nil {
		return nil, err
	}
	for _, group := range all.Groups {
		for _, other := range group.Versions {
			if group.Name != kind.Group {
				break
			}
			if found, err := c.findIn(ctx, kind.GroupKind().WithVersion(other.Version)); found != nil || err != nil {
				return found, err
			}
		}
	}
	if !canBeInstalled(kind.Group) {
		return nil, &source.Error{Class: source.Fatal, Err: fmt.Errorf("the server has no kind %q in %s", kind.Kind, kind.GroupVersion())}
	}
	return nil, nil
}

// canBeInstalled reports whether a group can come and go. The group of a custom resource must have a dot.
func canBeInstalled(group string) bool { return strings.Contains(group, ".") }

func (c *cluster) findIn(ctx context.Context, kind schema.GroupVersionKind) (*metav1.APIResource, error) {
	path := "apis/" + kind.GroupVersion().String()
	if kind.Group == "" {
		path = "api/" + kind.Version
	}
	list, err := c.document(ctx, path)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, r := range list.Resources {
		if !strings.EqualFold(r.Kind, kind.Kind) || strings.Contains(r.Name, "/") {
			continue
		}
		if !slices.Contains(r.Verbs, "watch") {
			return nil, &source.Error{Class: source.Fatal, Err: fmt.Errorf("the server cannot watch %s", r.Name)}
		}
		r.Group, r.Version = kind.Group, kind.Version
		return &r, nil
	}
	return nil, nil
}

// document returns when ctx ends, even if the request is held up in an exec plugin.
func (c *cluster) document(ctx context.Context, path string) (*document, error) {
	result := c.fetching.DoChan(path, func() (any, error) {
		if known, ok := c.documents.Load(path); ok && time.Since(known.(*document).fetched) < documentAge {
			return known, nil
		}
		d, err := c.fetch(ctx, path)
		if apierrors.IsUnauthorized(err) { // which has made an exec plugin renew the credentials
			d, err = c.fetch(ctx, path)
		}
		if err != nil {
			return nil, classify(fmt.Errorf("discovery of /%s: %w", path, err))
		}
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

// fetch uses the transport directly, since a client would follow a redirect with the credentials.
func (c *cluster) fetch(ctx context.Context, path string) (*document, error) {
	ctx, cancel := context.WithTimeout(ctx, documentTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.JoinPath(path).String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		// The body is left out, since a proxy's error page may repeat the credentials.
		message := fmt.Sprintf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(resp.StatusCode), Message: message}}
	}
	d := &document{fetched: time.Now()}
	if err := json.NewDecoder(io.LimitReader(resp.Body, documentSize)).Decode(d); err != nil {
		return nil, err
	}
	if d.Groups == nil && path == "apis" {
		return nil, errors.New("the answer is not that of an API server")
	}
	return d, nil
}

// classify marks the failures that last until somebody acts.
func classify(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	pluginFailed := strings.Contains(err.Error(), "getting credentials") // client-go has no type for this
	if untrusted || pluginFailed || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
		return &source.Error{Class: source.Refused, Err: err}
	}
	return err
}
