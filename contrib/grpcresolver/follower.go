package grpcresolver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/stream"
)

const (
	roundRobin = `{"loadBalancingConfig":[{"round_robin":{}}]}`

	// pickFirst is for the empty set. There round_robin drops the resolver's error,
	// and tells callers only "no children to pick from".
	pickFirst = `{"loadBalancingConfig":[{"pick_first":{}}]}`
)

var errNoPort = errors.New("the addresses have no port: name one, since there is not exactly one to choose")

// A follower runs the pipeline for one client.
type follower struct {
	client  resolver.ClientConn
	none    error
	cancel  context.CancelFunc
	running sync.WaitGroup

	published []netip.AddrPort
}

// ResolveNow has nothing to do: changes are pushed.
func (f *follower) ResolveNow(resolver.ResolveNowOptions) {}

func (f *follower) Close() {
	f.cancel()
	f.running.Wait()
}

// run retries, since gRPC leaves that to its resolvers.
func (f *follower) run(ctx context.Context, addresses stream.Pipeline[netip.AddrPort]) {
	for failures := 0; ; failures++ {
		err := f.follow(ctx, addresses)
		if ctx.Err() != nil {
			return
		}
		if err == nil { // a finite pipeline, whose last view stays
			if len(f.published) == 0 {
				f.client.ReportError(f.none)
			}
			return
		}
		f.client.ReportError(err)
		select {
		case <-time.After(backoff.Policy{}.Delay(failures)):
		case <-ctx.Done():
			return
		}
	}
}

func (f *follower) follow(ctx context.Context, addresses stream.Pipeline[netip.AddrPort]) error {
	var (
		view   = map[stream.Key]netip.AddrPort{}
		health stream.Health
	)
	// gRPC takes the whole set each time, so a burst of changes had better be one update.
	return stream.Coalesce(addresses, stream.CoalesceOptions{}).Batches(ctx, func(batch []stream.Event[netip.AddrPort]) error {
		news := false
		for _, ev := range batch {
			switch ev.Type {
			case stream.Added, stream.Modified:
				view[ev.Key] = ev.Object
			case stream.Deleted:
				delete(view, ev.Key)
			case stream.Synced, stream.Stale, stream.Progress:
				news = news || ev.Health.OK() != health.OK()
				health = ev.Health
			}
			news = news || ev.Type != stream.Progress
		}
		if news {
			f.update(slices.Compact(slices.SortedFunc(maps.Values(view), netip.AddrPort.Compare)), health)
		}
		return nil
	})
}

func (f *follower) update(addresses []netip.AddrPort, health stream.Health) {
	reason := health.Err
	all := len(addresses)
	addresses = slices.DeleteFunc(addresses, func(a netip.AddrPort) bool { return a.Port() == 0 })
	switch {
	case len(addresses) > 0:
		// Even before all inputs of a merge have synced: one lost cluster must not hide the others.
		f.publish(addresses, roundRobin)
	case all > 0:
		f.publish(nil, pickFirst)
		reason = cmp.Or(reason, errNoPort)
	case health.Synced:
		f.publish(nil, pickFirst)
		reason = cmp.Or(reason, f.none)
	}
	// A balancer keeps its addresses through an error, and shows it only if none of them works.
	if reason != nil {
		f.client.ReportError(reason)
	}
}

func (f *follower) publish(addresses []netip.AddrPort, serviceConfig string) {
	if slices.Equal(addresses, f.published) {
		return
	}
	f.published = addresses
	state := resolver.State{ServiceConfig: f.client.ParseServiceConfig(serviceConfig)}
	for _, address := range addresses {
		// gRPC makes the Endpoints from these, so policies that read either form work.
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address.String()})
	}
	// An error only asks to resolve again, and the next change comes anyway.
	_ = f.client.UpdateState(state)
}
