package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/tools/metrics"

	"github.com/kubestream/kubestream/internal/silence"
	"github.com/kubestream/kubestream/source"
)

var errOverdue = errors.New("the server did not answer in time")

// An exchange is one question to the server, and its answer. It may take several requests to get that answer.
type exchange struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	logger *zap.Logger

	run      *source.Run // which hears of every byte; may be nil
	stay     bool        // the request must go over the link of the open watch
	unsynced bool        // a refusal may end the stream, so it should be confirmed

	// waiting runs only while the exchange waits for the server, and not for a credential plugin or for the reader.
	waiting *silence.Timer
	conn    atomic.Pointer[net.Conn]
	link    *link
}

func (r *httpRun[T]) newExchange(ctx context.Context) *exchange {
	x := &exchange{logger: r.logger(), run: r.run, unsynced: r.run != nil && !r.run.Synced, waiting: silence.New()}
	x.ctx, x.cancel = context.WithCancelCause(ctx)
	x.waiting.Pause()
	return x
}

// expectWithin ends the exchange with errOverdue once the server has been silent for so long.
func (x *exchange) expectWithin(patience time.Duration) {
	x.waiting.Start(patience, func() { x.cancel(errOverdue) })
}

func (x *exchange) close() {
	x.waiting.Stop()
	x.cancel(nil)
}

// connection returns the connection of the last request. It is nil if the config's own transport does not tell.
func (x *exchange) connection() net.Conn {
	if conn := x.conn.Load(); conn != nil {
		return *conn
	}
	return nil
}

// explain returns the reason why the exchange was cancelled, in place of net/http's error.
func (x *exchange) explain(err error) error {
	if cause := context.Cause(x.ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		return cause
	}
	return err
}

// roundTrip makes one GET request. The caller must close the response's body.
func (c *connector) roundTrip(ctx context.Context, x *exchange, target url.URL, accept string) (*http.Response, error) {
	l, client, err := c.acquire(x.stay)
	if err != nil {
		return nil, err
	}
	x.link = l
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { x.conn.Store(&got.Conn) }})
	req := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"Accept": {accept}}}
	resp, err := c.do(ctx, x, client, req)
	if err != nil {
		metrics.RequestResult.Increment(ctx, "<error>", req.Method, target.Host)
		return nil, err
	}
	metrics.RequestResult.Increment(ctx, strconv.Itoa(resp.StatusCode), req.Method, target.Host)
	pool.Lock()
	l.server.http1 = resp.ProtoMajor == 1
	pool.Unlock()
	resp.Body = &responseBody{ReadCloser: resp.Body, exchange: x}
	c.warn(ctx, resp.Header, x.logger)
	return resp, nil
}

// do returns as soon as ctx ends. client-go runs a credential plugin inside the request, with
// no way to stop it, so the request runs on a goroutine that can be left behind.
func (c *connector) do(ctx context.Context, x *exchange, client *http.Client, req *http.Request) (*http.Response, error) {
	if err := c.awaitLogin(ctx); err != nil {
		return nil, stuckInLogin{err}
	}
	type result struct {
		resp *http.Response
		err  error
	}
	var loggedIn atomic.Bool
	sent := func() {
		loggedIn.Store(true)
		x.waiting.Resume()
	}
	results, finished := make(chan result), make(chan struct{})
	go func() {
		defer close(finished)
		resp, err := client.Do(req.WithContext(context.WithValue(ctx, sentKey{}, sent)))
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
			// A plugin may call a cloud's login service, or open a browser, so retries must be sparing.
			return nil, &source.Error{Class: source.Refused, Overloaded: true, Err: steady(r.err)}
		}
		return r.resp, classify(r.err)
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

// stuckInLogin is the error of a request that was given up while it waited for its credentials.
type stuckInLogin struct{ cause error }

func (stuckInLogin) Error() string   { return "the credential plugin has not finished in time" }
func (e stuckInLogin) Unwrap() error { return e.cause }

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

// sentKey leads to the function that afterLogin calls. A request's context is the only way through client-go's wrappers.
type sentKey struct{}

// afterLogin notes that a request has got past the credential plugin.
type afterLogin struct{ next http.RoundTripper }

func (a afterLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if sent, ok := ctx.Value(sentKey{}).(func()); ok {
		sent()
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // the request was left behind, and its link may be closed
	}
	return a.next.RoundTrip(req)
}

func (a afterLogin) WrappedRoundTripper() http.RoundTripper { return a.next }

// A responseBody counts every byte as a sign of life, since one object may take longer
// than the stall timeout to arrive.
type responseBody struct {
	io.ReadCloser
	exchange *exchange
	size     int
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.exchange.waiting.Resume()
	n, err := b.ReadCloser.Read(p)
	b.exchange.waiting.Pause()
	if b.size += n; n > 0 {
		b.exchange.run.Alive()
	}
	return n, err
}
