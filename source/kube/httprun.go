package kube

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/metrics"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
)

// An httpRun is what the HTTP backend remembers for one run of a pipeline.
type httpRun[T any] struct {
	*httpBackend[T]
	lister[T]
	connector
	selection *selection

	streaming     streaming
	startingSince time.Time       // when the server was first found to be starting
	parked        *httpWatcher[T] // a streaming list that has ended, and waits to go on as the watch
	watching      *httpWatcher[T] // the open watch

	// These are what the last watch has shown.
	heartbeats bool          // it had regular bookmarks, over HTTP/2
	overdue    bool          // it was long, and its first bookmark did not come
	lastCut    time.Duration // the silence before the last one that broke off

	earlier    string   // the cursor before the latest bookmark
	provedOver net.Conn // the connection of the last health check
}

func (b *httpBackend[T]) start(run *source.Run) *httpRun[T] {
	r := &httpRun[T]{httpBackend: b, connector: connector{config: b.config}, selection: b.selection}
	r.lister = lister[T]{selection: b.selection, run: run, readPage: r.readHTTPPage}
	return r
}

func (r *httpRun[T]) abilities() source.Abilities {
	return source.Abilities{Name: r.description.Name, Compare: CompareCursors, Head: r.head, Lags: r.watchLags, Prove: r.prove, Failed: r.failed}
}

// watchLags has to ask the replica that serves the watch. Over HTTP/1.1 that works only between two watches, so it ends the open one.
func (r *httpRun[T]) watchLags(ctx context.Context, head string) (bool, error) {
	if w := r.watching; w != nil && r.overHTTP1() {
		w.exchange.cancel(source.ErrRenew)
		w.renew, r.watching = true, nil
	}
	return r.lags(ctx, head)
}

func (r *httpRun[T]) close() {
	r.dropParked()
	r.connector.close()
}

func (r *httpRun[T]) dropParked() {
	if r.parked != nil {
		r.parked.Close()
		r.parked = nil
	}
}

func (r *httpRun[T]) readHTTPPage(ctx context.Context, req pageRequest, visit func(source.Item[T]) error) (metav1.ListMeta, error) {
	x, began := r.newExchange(ctx), time.Now()
	defer x.close()
	if x.stay = r.watching != nil; req.proof {
		x.run = nil // the answer to a check must not hide a watch that has stalled
		defer func() { r.provedOver = x.connection() }()
	}
	target := r.url
	if req.namespace != "" {
		target = r.urlOf(r.resource.path(req.namespace))
	}
	a, err := r.get(x, target, req.ListOptions)
	defer func() { metrics.RequestLatency.Observe(ctx, http.MethodGet, target, time.Since(began)) }()
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer a.body.Close()

	var stopped error
	each := func(wire.Raw) error { return nil }
	if visit != nil {
		items := r.decoder(req.unshared)
		each = func(object wire.Raw) error {
			item, err := items.decode(source.Put, object)
			if err != nil {
				return err
			}
			stopped = visit(item)
			return stopped
		}
	}
	page, err := wire.ReadList(a.body, a.format, each)
	if err != nil {
		return metav1.ListMeta{}, cmp.Or(stopped, x.explain(classify(err)))
	}
	// Reading to the end lets HTTP/1.1 use the connection again.
	const mostTrailing = 1 << 10
	_, _ = io.CopyN(io.Discard, a.body, mostTrailing)
	metrics.ResponseSize.Observe(ctx, http.MethodGet, target.Host, float64(a.body.size))
	return metav1.ListMeta{ResourceVersion: page.ResourceVersion, Continue: page.Continue}, nil
}
