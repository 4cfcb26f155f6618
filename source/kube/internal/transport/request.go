package transport

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"k8s.io/client-go/tools/metrics"
)

// A Request is one GET request.
type Request struct {
	URL    url.URL
	Accept string
	Watch  bool        // a watch is not sent again after a long wait; see resendGuard
	Logger *zap.Logger // gets the server's warnings, unless the config has a handler for them

	// Connected, if set, is told the request's connection. The config's own transport may never tell it.
	Connected func(net.Conn)
}

// A PluginError says that the credential plugin has failed.
type PluginError struct{ Err error }

func (e *PluginError) Error() string { return e.Err.Error() }
func (e *PluginError) Unwrap() error { return e.Err }

// stuckInLogin is the error of a request that was given up while it waited for its credentials.
type stuckInLogin struct{ cause error }

func (stuckInLogin) Error() string   { return "the credential plugin has not finished in time" }
func (e stuckInLogin) Unwrap() error { return e.cause }

// Get makes a request. The caller must close the response's body.
func (c *Client[S]) Get(ctx context.Context, req Request) (*http.Response, error) {
	l, client, err := c.beginRequest()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	end := func() {
		cancel(nil)
		c.endRequest(l)
	}
	resp, err := c.do(ctx, client, req, &resendGuard{cancel: cancel})
	if err != nil {
		end()
		metrics.RequestResult.Increment(ctx, "<error>", http.MethodGet, req.URL.Host)
		return nil, err
	}
	metrics.RequestResult.Increment(ctx, strconv.Itoa(resp.StatusCode), http.MethodGet, req.URL.Host)
	c.pool.mu.Lock()
	l.server.http1 = resp.ProtoMajor == 1
	c.pool.mu.Unlock()
	resp.Body = &body{ReadCloser: resp.Body, closed: sync.OnceFunc(end)}
	c.warn(ctx, resp.Header, req.Logger)
	return resp, nil
}

// A body keeps its link open until it is closed.
type body struct {
	io.ReadCloser
	closed func()
}

func (b *body) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}

// do returns as soon as ctx ends. client-go runs a credential plugin inside the request, with
// no way to stop it, so the request runs on a goroutine that can be left behind.
func (c *Client[S]) do(ctx context.Context, client *http.Client, req Request, guard *resendGuard) (*http.Response, error) {
	if err := c.awaitLogin(ctx); err != nil {
		return nil, stuckInLogin{err}
	}
	var loggedIn atomic.Bool
	trace := &httptrace.ClientTrace{
		GetConn: func(string) {
			loggedIn.Store(true)
			guard.beforeAttempt()
		},
		GotConn: func(got httptrace.GotConnInfo) {
			if req.Watch {
				guard.connected(got)
			}
			if req.Connected != nil {
				req.Connected(got.Conn)
			}
		},
		GotFirstResponseByte: guard.answered,
	}
	get := &http.Request{Method: http.MethodGet, URL: &req.URL, Header: http.Header{"Accept": {req.Accept}}}

	type result struct {
		resp *http.Response
		err  error
	}
	results, finished := make(chan result), make(chan struct{})
	go func() {
		defer close(finished)
		resp, err := client.Do(get.WithContext(httptrace.WithClientTrace(ctx, trace)))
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
			return nil, &PluginError{r.err}
		}
		return r.resp, r.err
	case <-ctx.Done():
		if !c.hasPlugin() || loggedIn.Load() {
			return nil, context.Cause(ctx)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.login = finished
		return nil, stuckInLogin{context.Cause(ctx)}
	}
}

// awaitLogin waits for an earlier request that is stuck in the credential plugin.
// A new one would wait for the same lock, and leave one more goroutine behind.
func (c *Client[S]) awaitLogin(ctx context.Context) error {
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

// afterLogin tells a request's trace that the request has got past the credential plugin.
// net/http would do so too, but the config may have a transport of its own.
type afterLogin struct{ next http.RoundTripper }

func (a afterLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GetConn != nil {
		trace.GetConn(req.URL.Host)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // the request was left behind, and its link may be closed
	}
	return a.next.RoundTrip(req)
}

func (a afterLogin) WrappedRoundTripper() http.RoundTripper { return a.next }
