// Package balance spreads HTTP requests over a changing set of addresses, such as the ready endpoints of a Service.
//
//	web := balance.Start(ctx, "web.prod.svc", address.OfSlices(slices, "https"))
//	defer web.Close()
//	client := &http.Client{Transport: web}
//	resp, err := client.Get("https://web.prod.svc/")
//
// Through a Service's own address, a client sends all the requests of a connection to one pod.
// A [Transport] connects to the pods, and gives each request to the next one in turn.
package balance

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/kubestream/kubestream/internal/option"
	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
)

// ErrNoAddress is in the error of a request that was not sent because there is no address to send it to.
var ErrNoAddress = errors.New("no address")

var errClosed = errors.New("the transport is closed")

// Options adjust a [Transport].
type Options struct {
	// TLS is for https requests. The default trusts the system's roots. The name that
	// is verified is the host given to [Start], unless ServerName is set.
	TLS *tls.Config

	// Configure, if set, may change the transport of each address before its first use. It starts with HTTP/2
	// allowed, 3 s to connect, 10 s for the TLS handshake, and up to 100 idle connections for 90 s.
	// Its DialContext is called with the address. Proxy and DialTLSContext are ignored.
	Configure func(*http.Transport)
}

// A Transport is an [http.RoundTripper] that sends the requests for one host to its addresses in turn.
// Make one with [Start]. It is safe for concurrent use.
//
//   - A withdrawn address gets no new request. Its requests finish, and its connections close once they are idle.
//   - A request that was never sent, because no connection could be made, is tried on other addresses.
//     An address that has failed so is passed over for 5 s, unless all have.
//   - A request that got no answer is repeated once, on another address, if net/http would consider that safe.
//   - While the pipeline is Stale, requests go to the last known addresses.
//   - With no address, a request fails at once with [ErrNoAddress] and the reason, such as missing rights.
//     It waits only if the pipeline has not had its first answer yet.
type Transport struct {
	// One goroutine follows the pipeline, and replaces the routes after each batch. Requests only read
	// the routes, with no lock. Each address has a backend, which has an http.Transport of its own.

	host      string
	opts      Options
	addresses *stream.Stream[netip.AddrPort]
	following sync.WaitGroup

	routes atomic.Pointer[routes]
	known  chan struct{} // closed once there are routes
	turn   atomic.Uint64 // counts the requests
}

// routes are where requests may go. They never change.
type routes struct {
	backends []*backend
	reason   error // why there is none, if that is known
}

// Start returns a transport for the requests to host, such as "web.prod.svc". It follows addresses until ctx
// ends or the transport is closed, and runs that pipeline again whenever it fails. The options may be left out.
//
// A request for any other host fails, so that a redirect cannot take another site's credentials to these addresses.
// The port in a URL is ignored.
func Start(ctx context.Context, host string, addresses stream.Pipeline[netip.AddrPort], options ...Options) *Transport {
	pipe.NotNil("balance.Start", addresses == nil)
	opts, err := option.One(options)
	if err != nil {
		addresses = func(context.Context, chan<- stream.Event[netip.AddrPort]) error { return err }
	}
	t := &Transport{host: host, opts: opts, known: make(chan struct{})}
	t.turn.Store(uint64(rand.Uint32())) // so that clients that start together do not all begin with one address
	// The routes are made anew each time, so a burst of changes is made into one batch.
	t.addresses = stream.Coalesce(stream.Restart(addresses), stream.CoalesceOptions{}).Start(ctx)
	t.following.Go(t.follow)
	return t
}

// Close stops following the addresses, and withdraws them all. Requests that have been sent may finish.
func (t *Transport) Close() {
	t.addresses.Close()
	t.following.Wait()
}

// CloseIdleConnections closes the connections that no request is using. [http.Client] calls it.
func (t *Transport) CloseIdleConnections() {
	if now := t.routes.Load(); now != nil {
		for _, b := range now.backends {
			b.transport.CloseIdleConnections()
		}
	}
}

// Stats returns the health and the counters of the pipeline, for a readiness probe or for metrics.
func (t *Transport) Stats() stream.Stats { return t.addresses.Stats() }

func (t *Transport) follow() {
	var view stream.View[netip.AddrPort]
	for ev := range t.addresses.Events() {
		view.Apply(ev)
		if !view.Settled() {
			continue
		}
		next := t.routesFor(&view)
		// In a merge, one cluster that is still silent must not hide the addresses of the others.
		if len(next.backends) > 0 || next.reason != nil || view.Health().Synced || t.routes.Load() != nil {
			t.replace(next)
		}
	}
	t.replace(&routes{reason: cmp.Or(t.addresses.Err(), errClosed)})
}

// routesFor returns the routes to the addresses of a view. An address that is in use keeps its backend.
func (t *Transport) routesFor(view *stream.View[netip.AddrPort]) *routes {
	inUse := t.routes.Load().byAddress()
	next := &routes{reason: view.Health().Err}
	seen := map[netip.AddrPort]bool{}
	for _, address := range view.All() {
		switch {
		case !address.IsValid() || address.Port() == 0:
			next.reason = cmp.Or(next.reason, fmt.Errorf("%v is not an address with a port", address))
		case seen[address]: // several keys may have one address
		case inUse[address] != nil:
			next.backends = append(next.backends, inUse[address])
		default:
			next.backends = append(next.backends, newBackend(address, t.opts))
		}
		seen[address] = true
	}
	for _, problem := range view.AllSkipped() {
		next.reason = cmp.Or(next.reason, problem) // such as a port that the Service lacks
	}
	return next
}

// replace makes requests take the next routes, and then withdraws the backends that those lack.
func (t *Transport) replace(next *routes) {
	old := t.routes.Swap(next)
	if old == nil {
		close(t.known)
		return
	}
	kept := next.byAddress()
	for _, b := range old.backends {
		if kept[b.address] == nil {
			b.withdraw()
		}
	}
}

func (r *routes) byAddress() map[netip.AddrPort]*backend {
	if r == nil {
		return nil
	}
	backends := make(map[netip.AddrPort]*backend, len(r.backends))
	for _, b := range r.backends {
		backends[b.address] = b
	}
	return backends
}
