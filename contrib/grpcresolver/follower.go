package grpcresolver

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"google.golang.org/grpc/resolver"

	"github.com/kubestream/kubestream/stream"
)

var errNoPort = errors.New("the addresses have the port 0: name one that the servers listen on")

// A backend is the addresses of one server. It gets one share of the calls.
type backend = []netip.AddrPort

// A follower runs the pipeline for one client.
type follower struct {
	client  resolver.ClientConn
	configs serviceConfigs
	none    error
	cancel  context.CancelFunc
	running sync.WaitGroup

	published []backend
}

// ResolveNow does nothing, because every change is pushed to the client anyway.
func (f *follower) ResolveNow(resolver.ResolveNowOptions) {}

func (f *follower) Close() {
	f.cancel()
	f.running.Wait()
}

// run restarts the pipeline after each failure, since gRPC leaves retries to its resolvers.
func (f *follower) run(ctx context.Context, backends stream.Pipeline[backend]) {
	var view stream.View[backend]
	// gRPC takes the whole set each time, so a burst of changes is made into one update.
	err := stream.Coalesce(stream.Restart(backends), stream.CoalesceOptions{}).Batches(ctx, func(batch []stream.Event[backend]) error {
		wasOK, news := view.Health().OK(), false
		for _, ev := range batch {
			view.Apply(ev)
			news = news || ev.Type != stream.Progress
		}
		if news || wasOK != view.Health().OK() {
			f.update(&view)
		}
		return nil
	})
	// The last view of a finite pipeline stays.
	if ctx.Err() == nil && (err != nil || len(f.published) == 0) {
		f.client.ReportError(cmp.Or(err, f.none))
	}
}

// distinct returns the backends of a view in order. Pods on the host's network may give the same one.
func distinct(view *stream.View[backend]) (backends []backend) {
	for _, b := range view.All() {
		if len(b) > 0 {
			backends = append(backends, b)
		}
	}
	slices.SortFunc(backends, func(a, b backend) int { return slices.CompareFunc(a, b, netip.AddrPort.Compare) })
	return slices.CompactFunc(backends, slices.Equal)
}

func (f *follower) update(view *stream.View[backend]) {
	backends, health := distinct(view), view.Health()
	reason := health.Err
	all := len(backends)
	backends = slices.DeleteFunc(backends, func(b backend) bool { return b[0].Port() == 0 })
	switch {
	case len(backends) > 0:
		// This does not wait for every input of a merge: one lost cluster must not hide the others.
		f.publish(backends, f.configs.balancing)
	case all > 0:
		f.publish(nil, f.configs.empty)
		reason = cmp.Or(reason, errNoPort)
	case health.Synced:
		f.publish(nil, f.configs.empty)
		reason = cmp.Or(reason, firstSkip(view), f.none)
	}
	// A balancer keeps its addresses through an error, and shows it only if none of them works.
	if reason != nil {
		f.client.ReportError(reason)
	}
}

// firstSkip returns the reason why some object gives no address, such as a port that it lacks.
func firstSkip(view *stream.View[backend]) error {
	for _, reason := range view.AllSkipped() {
		return reason
	}
	return nil
}

func (f *follower) publish(backends []backend, serviceConfig string) {
	if slices.EqualFunc(backends, f.published, slices.Equal) {
		return
	}
	f.published = backends
	state := resolver.State{ServiceConfig: f.client.ParseServiceConfig(serviceConfig)}
	for _, b := range backends {
		var endpoint resolver.Endpoint
		for _, address := range b {
			endpoint.Addresses = append(endpoint.Addresses, resolver.Address{Addr: address.String()})
		}
		state.Endpoints = append(state.Endpoints, endpoint)
		state.Addresses = append(state.Addresses, endpoint.Addresses...) // older balancers read only these
	}
	// An error here only asks us to resolve again, and the next change comes anyway.
	_ = f.client.UpdateState(state)
}
