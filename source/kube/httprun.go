package kube

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/metrics"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube/internal/transport"
)

// connectionAttempts is after how many failures in a row a stream connects again, even if none pointed to the connection.
const connectionAttempts = 3

// connections is the pool of the whole process.
var connections transport.Pool[connectionState]

// connectionState is what the streams of one connection share.
type connectionState struct {
	reads   sharedReads
	readyAt atomic.Pointer[time.Time] // when the server last said that it had finished starting
}

// An httpRun is what the HTTP backend remembers for one run of a pipeline.
//
// A stream makes one list or one check at a time, but up to three watches may be open beside
// either. So lister, checker and streaming need no lock, and the rest is safe for concurrent use.
type httpRun[T any] struct {
	backend *httpBackend[T]
	run     *source.Run // may be nil
	client  *transport.Client[connectionState]

	lister    lister[T]
	checker   *checker
	streaming streamingState

	route         route
	parked        atomic.Pointer[httpWatcher[T]] // a streaming list that has ended, and waits to go on as the watch
	failures      atomic.Int32                   // since a watch last worked
	startingSince atomic.Pointer[time.Time]      // when the server was first found to be starting
}

func (b *httpBackend[T]) start(run *source.Run) *httpRun[T] {
	r := &httpRun[T]{backend: b, run: run, route: route{run: run}, client: connections.NewClient(b.config)}
	r.checker = &checker{
		selection: b.selection,
		resource:  b.resource.String(),
		readPage:  func(ctx context.Context, req pageRequest) (metav1.ListMeta, error) { return r.readPage(ctx, req, nil) },
		mayWatch:  func(ctx context.Context) error { return r.watchNothing(ctx).err },
		shared:    r.sharedReads,
		placeOf:   r.placeOf,
	}
	r.lister = lister[T]{selection: b.selection, run: run, checker: r.checker, readPage: r.readPage}
	return r
}

func (r *httpRun[T]) abilities() source.Abilities {
	return source.Abilities{
		Name: r.backend.description.Name, Compare: CompareCursors, Overlap: true, Buffered: r.route.buffers,
		Head: r.checker.head, Lags: r.checker.lags, Prove: r.checker.prove, Failed: r.failed,
	}
}

func (r *httpRun[T]) sharedReads() *sharedReads {
	if shared := r.client.Shared(); shared != nil {
		return &shared.reads
	}
	return new(sharedReads) // the read will say what is wrong with the config
}

func (r *httpRun[T]) placeOf(conn net.Conn) place {
	switch {
	case !r.client.Multiplexed():
		return besideProbes
	case r.route.watchesOver(conn):
		return besideWatch
	default:
		return elsewhere
	}
}

// failed is [source.Abilities.Failed]. It leaves the connection, since another may lead to a better replica.
// A server that says "list again" or "slow down" is working, so it gets a few more chances. Silence counts
// for more than an error, which may concern only this stream: the connection's other streams leave it too.
func (r *httpRun[T]) failed(err error) {
	working := source.ClassOf(err) == source.Expired || overloaded(err)
	if r.failures.Add(1) < connectionAttempts && working {
		return
	}
	r.failures.Store(0)
	r.client.Leave(errors.Is(err, source.ErrStalled))
}

func (r *httpRun[T]) close() {
	r.dropParked()
	r.client.Close()
}

func (r *httpRun[T]) dropParked() {
	if parked := r.parked.Swap(nil); parked != nil {
		parked.Close()
	}
}

// readPage makes one list request. If visit is nil, the objects are not wanted.
func (r *httpRun[T]) readPage(ctx context.Context, req pageRequest, visit func(source.Item[T]) error) (metav1.ListMeta, error) {
	x, began := r.newExchange(ctx, req.extra), time.Now()
	defer x.cancel(nil)
	target := r.backend.url
	if req.namespace != "" {
		target = r.backend.urlOf(r.backend.resource.path(req.namespace))
	}
	defer func() { metrics.RequestLatency.Observe(ctx, http.MethodGet, target, time.Since(began)) }()
	resp, err := r.get(x, target, req.ListOptions)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer resp.Close()
	if req.connected != nil {
		req.connected(x.connection())
	}

	var stopped error
	each := func(wire.Raw) error { return nil }
	if visit != nil {
		items := r.backend.decoder(req.unshared)
		each = func(object wire.Raw) error {
			item, err := items.decode(source.Put, object)
			if err != nil {
				return err
			}
			stopped = visit(item)
			return stopped
		}
	}
	page, err := wire.ReadList(resp, resp.format, each)
	if err != nil {
		return metav1.ListMeta{}, cmp.Or(stopped, x.explain(classify(err)))
	}
	resp.discardRest()
	metrics.ResponseSize.Observe(ctx, http.MethodGet, target.Host, float64(resp.size))
	return metav1.ListMeta{ResourceVersion: page.ResourceVersion, Continue: page.Continue}, nil
}

// discardRest reads to the end, which lets HTTP/1.1 use the connection again.
func (r *response) discardRest() {
	const mostTrailing = 1 << 10
	_, _ = io.CopyN(io.Discard, r, mostTrailing)
}
