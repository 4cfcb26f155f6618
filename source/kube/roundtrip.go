package kube

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/metrics"

	"github.com/kubestream/kubestream/internal/call"
	"github.com/kubestream/kubestream/source"
)

// roundTrip makes one GET request. The caller must close the response's body.
func (c *connector) roundTrip(ctx context.Context, target url.URL, accept string) (*http.Response, error) {
	session := call.Of(ctx)
	session.Holders.Add(c)
	beside, _ := session.Beside.(*link)
	l, client, err := c.acquire(beside)
	if err != nil {
		return nil, &source.Error{Class: source.Refused, Err: err}
	}
	session.Update(func(a *call.Answer) { a.Connection = l })

	req := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"Accept": {accept}}}
	resp, err := c.do(ctx, client, req)
	if err != nil {
		l.release()
		metrics.RequestResult.Increment(ctx, "<error>", req.Method, target.Host)
		return nil, err
	}
	metrics.RequestResult.Increment(ctx, strconv.Itoa(resp.StatusCode), req.Method, target.Host)
	session.Update(func(a *call.Answer) { a.Multiplexed = resp.ProtoMajor >= 2 })
	resp.Body = &responseBody{resp.Body, session.Watchdog, sync.OnceFunc(l.release)}
	c.warn(ctx, resp.Header)
	return resp, nil
}

// do returns as soon as ctx ends. client-go runs a credential plugin inside the request, with
// no way to stop it, so the request runs on a goroutine that can be left behind.
func (c *connector) do(ctx context.Context, client *http.Client, req *http.Request) (*http.Response, error) {
	var loggedIn atomic.Bool
	if c.hasPlugin() {
		call.Of(ctx).Watchdog.LoggingIn()
		if err := c.awaitLogin(ctx); err != nil {
			return nil, err
		}
	}
	type result struct {
		resp *http.Response
		err  error
	}
	results, finished := make(chan result), make(chan struct{})
	go func() {
		defer close(finished)
		resp, err := client.Do(req.WithContext(context.WithValue(ctx, loggedInKey{}, &loggedIn)))
		select {
		case results <- result{resp, err}:
		case <-ctx.Done():
			if err == nil {
				_ = resp.Body.Close()
			}
		}
	}()

	select {
	case r := <-results:
		if r.err != nil && c.config.ExecProvider != nil && !loggedIn.Load() {
			return nil, call.NoCredentials.On(&source.Error{Class: source.Refused, Err: steady(r.err)})
		}
		return r.resp, classify(r.err)
	case <-ctx.Done():
		if c.hasPlugin() && !loggedIn.Load() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.login = finished
		}
		return nil, context.Cause(ctx)
	}
}

// awaitLogin waits for an earlier request that is stuck in the credential plugin.
// A new one would wait for the same lock, and leave one more goroutine behind.
func (c *connector) awaitLogin(ctx context.Context) error {
	c.mu.Lock()
	login := c.login
	c.mu.Unlock()
	if login == nil {
		return nil
	}
	select {
	case <-login:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type loggedInKey struct{}

// afterLogin notes that a request has got past the credential plugin.
type afterLogin struct{ next http.RoundTripper }

func (a afterLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if loggedIn, ok := ctx.Value(loggedInKey{}).(*atomic.Bool); ok {
		loggedIn.Store(true)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // the request was left behind, and its link may be closed
	}
	call.Of(ctx).Watchdog.Sent()
	return a.next.RoundTrip(req)
}

func (a afterLogin) WrappedRoundTripper() http.RoundTripper { return a.next }

// A responseBody counts every byte as a sign of life, since one object may take longer
// than the stall timeout to arrive.
type responseBody struct {
	io.ReadCloser
	watchdog call.Watchdog
	release  func()
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.watchdog.Arrived()
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
