// Package address turns pods, or the EndpointSlices of a Service, into the places to send
// traffic to.
//
// [OfPods] and [OfSlices] give a plain set of addresses. An address is Added when the first
// object has it, and Deleted when the last one no longer does. That matters because pods on
// the host's network share addresses, a new pod may get the address of one that is
// terminating, and an endpoint may be in two slices at once. The key of an event is only the
// address, as its Name. After a merge the set spans all origins, so its changes have no
// cursor. The marker that follows them has it.
//
// [Endpoints] is for load balancers that need more: the pod, its node and zone, the routing
// hints, and whether it is ready, serving or terminating. [Usable] is kube-proxy's policy.
package address

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// OfPods follows the addresses of the pods in the view of in, which is usually
// [pod.Ready]. The port is a name or a number, as [pod.Summary.AddrPorts] takes it.
// If it is empty, every address has the port 0.
func OfPods(in stream.Pipeline[pod.Summary], port string) stream.Pipeline[netip.AddrPort] {
	return union(in, port, func(s pod.Summary) []netip.AddrPort { return s.AddrPorts(cmp.Or(port, "0")) })
}

// OfSlices follows the addresses of the ready endpoints in a Service's slices. The port is
// the name of one of the Service's ports, or the number that the pods listen on. It may
// be empty if the Service has exactly one port. If it is empty and the Service has none or
// several, every address has the port 0.
func OfSlices(in stream.Pipeline[Slice], port string) stream.Pipeline[netip.AddrPort] {
	return union(in, port, func(s Slice) (targets []netip.AddrPort) {
		if number, ok := s.port(port); ok {
			for _, ip := range s.Ready {
				targets = append(targets, netip.AddrPortFrom(ip, number))
			}
		}
		return targets
	})
}

func union[T any](in stream.Pipeline[T], port string, offers func(T) []netip.AddrPort) stream.Pipeline[netip.AddrPort] {
	return func(ctx context.Context, out chan<- stream.Event[netip.AddrPort]) error {
		if err := checkPort(port); err != nil {
			return err
		}
		s := &set[T]{offers: offers, holders: map[netip.AddrPort]int{}}
		return rewrite(ctx, in, out, s.apply)
	}
}

// A set counts the objects that have each address.
type set[T any] struct {
	offers  func(T) []netip.AddrPort
	holders map[netip.AddrPort]int
}

// apply returns the net changes of a batch, so an address that moves within it causes no event.
func (s *set[T]) apply(batch []stream.Event[T]) []stream.Event[netip.AddrPort] {
	shift, causes := map[netip.AddrPort]int{}, map[netip.AddrPort]stream.Cause{}
	for i := range batch {
		switch ev := &batch[i]; ev.Type {
		case stream.Added:
			s.count(shift, ev.Object, +1)
		case stream.Modified:
			s.count(shift, ev.Object, +1)
			s.count(shift, ev.Old, -1)
		case stream.Deleted:
			for _, target := range s.count(shift, ev.Object, -1) {
				causes[target] = ev.Cause
			}
		}
	}
	changes := s.settle(shift, causes)
	if last := &batch[len(batch)-1]; last.Key.Origin == "" {
		for i := range changes {
			changes[i].Cursor = last.Cursor
		}
	}
	return changes
}

func (s *set[T]) count(shift map[netip.AddrPort]int, object T, by int) []netip.AddrPort {
	targets := s.offers(object)
	for _, target := range targets {
		shift[target] += by
	}
	return targets
}

// settle moves the counts, and returns the changes to the set, deletes first.
func (s *set[T]) settle(shift map[netip.AddrPort]int, causes map[netip.AddrPort]stream.Cause) []stream.Event[netip.AddrPort] {
	var deleted, added []stream.Event[netip.AddrPort]
	for _, target := range slices.SortedFunc(maps.Keys(shift), netip.AddrPort.Compare) {
		before := s.holders[target]
		s.holders[target] += shift[target]
		after := s.holders[target]
		if after == 0 {
			delete(s.holders, target)
		}
		ev := stream.Event[netip.AddrPort]{Key: stream.Key{Name: target.String()}, Object: target}
		switch {
		case before == 0 && after > 0:
			ev.Type = stream.Added
			added = append(added, ev)
		case before > 0 && after == 0:
			ev.Type, ev.Final, ev.Cause = stream.Deleted, target, max(causes[target], stream.Removed)
			deleted = append(deleted, ev)
		}
	}
	return append(deleted, added...)
}
