package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube/internal/transport"
)

// An exchange is one question to the server. It may take several requests to get the answer.
type exchange struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	run      *source.Run // which hears of every byte; may be nil
	unsynced bool        // a refusal may end the stream, so it should be confirmed
	conn     atomic.Pointer[net.Conn]
}

// newExchange starts an exchange. An extra one is a health check or a probe, whose answer must not hide a watch that has stalled.
func (r *httpRun[T]) newExchange(ctx context.Context, extra bool) *exchange {
	x := &exchange{}
	x.ctx, x.cancel = context.WithCancelCause(ctx)
	if !extra && r.run != nil {
		x.run, x.unsynced = r.run, !r.run.Synced
	}
	return x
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

// A response is the body of a good answer.
type response struct {
	io.ReadCloser
	run         *source.Run
	format      wire.Format
	multiplexed bool // its connection can carry other requests meanwhile
	compressed  bool
	size        int

	// timeout, if set, fires when one read has waited for streamPatience.
	timeout *time.Timer
}

// Read counts every byte as a sign of life, since one object may take longer than the stall timeout to arrive.
func (r *response) Read(p []byte) (int, error) {
	if r.timeout != nil {
		r.timeout.Reset(streamPatience)
		defer r.timeout.Stop()
	}
	n, err := r.ReadCloser.Read(p)
	if n > 0 {
		r.size += n
		r.run.Alive()
	}
	return n, err
}

// get makes a request for the collection at target. It asks again where a failure may be due
// to a change of credentials, or to a server that was starting.
func (r *httpRun[T]) get(x *exchange, target url.URL, opts metav1.ListOptions) (resp *response, err error) {
	target.RawQuery, err = r.backend.selection.encode(opts)
	if err != nil {
		return nil, fatal(err)
	}
	ask := func() (err error) {
		resp, err = r.getOnce(x, target, opts.Watch)
		if r.client.Rotated(err) || apierrors.IsUnauthorized(err) && r.client.RefreshCredentials() {
			resp, err = r.getOnce(x, target, opts.Watch)
		}
		return err
	}
	if x.unsynced {
		err = r.confirmRefusal(x.ctx, ask)
	} else {
		err = ask()
	}
	return resp, x.explain(err)
}

func (r *httpRun[T]) getOnce(x *exchange, target url.URL, watch bool) (*response, error) {
	plan := r.backend.plan
	resp, err := r.client.Get(x.ctx, transport.Request{
		URL: target, Accept: acceptable(r.backend.config, accept(plan, watch)), Watch: watch, Logger: loggerOf(r.run),
		Connected: func(conn net.Conn) { x.conn.Store(&conn) },
	})
	if err != nil {
		return nil, classify(err)
	}
	format, err := formatOf(resp)
	switch {
	case resp.StatusCode != http.StatusOK:
		err = classify(responseError(resp))
		// To a watch alone, 503 may be a proxy's way to refuse the cursor.
		if failure, ok := errors.AsType[*source.Error](err); ok && resp.StatusCode == http.StatusServiceUnavailable && !watch {
			failure.Overloaded = true
		}
	case err == nil && format == wire.Protobuf && !plan.ReadsProtobuf():
		err = &source.Error{Class: source.Refused, Err: errors.New("the server answered in protobuf, which can only be read if Resource.Type is set")}
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return &response{ReadCloser: resp.Body, run: x.run, format: format, multiplexed: resp.ProtoMajor >= 2, compressed: resp.Uncompressed}, nil
}

// acceptable takes protobuf out of an Accept header if the config names content types, but not that one.
func acceptable(cfg *rest.Config, accept string) string {
	named := cmp.Or(cfg.AcceptContentTypes, cfg.ContentType)
	if named == "" || strings.Contains(named, runtime.ContentTypeProtobuf) {
		return accept
	}
	isProtobuf := func(media string) bool { return strings.HasPrefix(media, runtime.ContentTypeProtobuf) }
	return strings.Join(slices.DeleteFunc(strings.Split(accept, ","), isProtobuf), ",")
}

func formatOf(resp *http.Response) (wire.Format, error) {
	switch media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); media {
	case runtime.ContentTypeProtobuf:
		return wire.Protobuf, nil
	case runtime.ContentTypeJSON, "":
		return wire.JSON, nil
	default:
		err := fmt.Errorf("the answer has the content type %.60q, so this may not be an API server", media)
		return wire.JSON, &source.Error{Class: source.Refused, Err: err}
	}
}
