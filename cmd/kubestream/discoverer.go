package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

const (
	serverTimeout = 10 * time.Second
	// groupTimeout is how long an aggregated API that hangs can delay the start.
	groupTimeout    = 5 * time.Second
	maxDiscoveryDoc = 64 << 20
)

var (
	errUnreachable = errors.New("cannot reach the API server")
	errNoAnswer    = errors.New("no answer")
)

// A discoverer is client-go's discovery client, with a time limit for each request. The
// limit is applied beneath the exec plugin, so the time that a login takes does not count.
type discoverer struct {
	client   discovery.DiscoveryInterface
	config   *rest.Config
	loggedIn atomic.Bool
}

func newDiscoverer(ctx context.Context, config *rest.Config) (*discoverer, error) {
	if _, _, err := rest.DefaultServerUrlFor(config); err != nil {
		// The error is left out, since it quotes the address, which may hold a password.
		return nil, errors.New("the cluster's server is not a valid URL; correct it in your kubeconfig")
	}
	d := &discoverer{config: rest.CopyConfig(config)}
	d.config.UserAgent, d.config.QPS, d.config.WarningHandler = rest.DefaultKubernetesUserAgent(), -1, rest.NoWarnings{}
	d.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			d.loggedIn.Store(true)
			return fetchDocument(next, req.WithContext(ctx))
		})
	})
	transport, err := rest.TransportFor(d.config)
	if err != nil {
		return nil, fmt.Errorf("%w; check the certificates and credentials in your kubeconfig", err)
	}
	// Statuses become errors above the exec plugin, which has to see a 401. That also
	// keeps the client from following a redirect, which would take the credentials along.
	checked := roundTripper(func(req *http.Request) (*http.Response, error) {
		resp, err := transport.RoundTrip(req)
		if err == nil && resp.StatusCode != http.StatusOK {
			return nil, &answerError{req.URL.Host, req.URL.Path, resp.StatusCode}
		}
		return resp, err
	})
	d.client, err = discovery.NewDiscoveryClientForConfigAndClient(d.config, &http.Client{Transport: checked})
	return d, err
}

func (d *discoverer) loggingIn() bool { return d.config.ExecProvider != nil && !d.loggedIn.Load() }

// obstacle says what discovery was waiting for when it was stopped.
func (d *discoverer) obstacle(lastFault error) string {
	switch {
	case d.loggingIn():
		return fmt.Sprintf("the login has not finished: the exec plugin %q is still running", d.config.ExecProvider.Command)
	case lastFault != nil:
		return lastFault.Error()
	default:
		return "the API server has not answered"
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// fetchDocument reads a whole response within the time limit.
func fetchDocument(transport http.RoundTripper, req *http.Request) (*http.Response, error) {
	timeout := serverTimeout
	if strings.Contains(req.URL.Path, "/apis/") {
		timeout = groupTimeout
	}
	ctx, cancel := context.WithTimeoutCause(req.Context(), timeout, fmt.Errorf("%w in %v", errNoAnswer, timeout))
	defer cancel()

	var body []byte
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxDiscoveryDoc))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w at %s: %w", errUnreachable, req.URL.Host, cmp.Or(context.Cause(ctx), err))
	case resp.StatusCode == http.StatusOK && !json.Valid(body):
		return nil, &answerError{req.URL.Host, req.URL.Path, resp.StatusCode}
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// An answerError is a response that is not a discovery document. It leaves the body out,
// since a proxy's error page may repeat the request's credentials.
type answerError struct {
	host, path string
	code       int
}

func (e *answerError) Error() string {
	answer := fmt.Sprintf("%s answered %d %s for %s", e.host, e.code, http.StatusText(e.code), e.path)
	switch e.code {
	case http.StatusOK:
		return answer + ", but not as an API server; check its address in your kubeconfig"
	case http.StatusUnauthorized:
		return answer // advice adds the rest
	case http.StatusForbidden:
		return answer + "; log in, or ask for the role system:discovery"
	default:
		return answer + "; try again, or check the server's address in your kubeconfig"
	}
}

func isUnauthorized(err error) bool {
	answer, answered := errors.AsType[*answerError](err)
	return answered && answer.code == http.StatusUnauthorized || apierrors.IsUnauthorized(err)
}
