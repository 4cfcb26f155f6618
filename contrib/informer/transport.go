package informer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/kubestream/kubestream/source"
)

const (
	// A request that fails after hungAfter has probably reached a replica that cannot reach etcd.
	hungAfter = 5 * time.Second

	// retireEvery spares a server that is slow for every connection.
	retireEvery = 20 * time.Second
)

// recentlyRetired has the clients whose connection has been retired within retireEvery.
var recentlyRetired = utilcache.NewExpiring()

// A clientTransport sends requests through the program's own client. Those of one client are equal, so
// their streams share health checks.
//
// A stream leaves a bad connection by closing it, but this client's connections are not the stream's
// to close. So the transport retires one that hangs: its open requests go on, and new ones connect anew.
type clientTransport struct{ client *http.Client }

func (t clientTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	began := time.Now()
	resp, err := t.do(req.Clone(req.Context()))
	if err == nil && resp.StatusCode < http.StatusInternalServerError {
		resp.Body = watchedBody{resp.Body, t, req}
		return resp, nil
	}
	// Some proxies hold the headers of a quiet watch, so a wait for those shows nothing.
	hung := time.Since(began) >= hungAfter && !req.URL.Query().Has("watch")
	if hung || hasStalled(req) {
		t.retire(req.URL)
	}
	return resp, err
}

func (t clientTransport) do(req *http.Request) (*http.Response, error) {
	req.Header.Del("User-Agent") // the client sets its own only if there is none
	untimed := *t.client
	untimed.Timeout = 0 // it would cut every watch; a stream has its stall timeout instead
	resp, err := untimed.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL differs at each try, and the same failure would look like a new one
	}
	return resp, err
}

// retire sends a request that asks to close its connection. net/http starts no further request on that connection.
func (t clientTransport) retire(server *url.URL) {
	if _, recent := recentlyRetired.Get(t.client); recent {
		return
	}
	recentlyRetired.Set(t.client, nil, retireEvery)

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: cancel}) // the answer is of no use
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: server.Scheme, Host: server.Host, Path: "/version"}, Header: http.Header{}, Close: true}
	if resp, err := t.do(req.WithContext(ctx)); err == nil {
		_ = resp.Body.Close()
	}
}

func hasStalled(req *http.Request) bool {
	return errors.Is(context.Cause(req.Context()), source.ErrStalled)
}

// A watchedBody retires its connection if the stream has given it up for its silence.
type watchedBody struct {
	io.ReadCloser
	transport clientTransport
	request   *http.Request
}

func (b watchedBody) Close() error {
	err := b.ReadCloser.Close()
	if hasStalled(b.request) {
		b.transport.retire(b.request.URL)
	}
	return err
}
