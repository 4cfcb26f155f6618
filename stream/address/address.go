// Package address turns pods, or a Service's EndpointSlices, into the set of
// addresses to send traffic to.
//
// An address is Added when the first object offers it, and Deleted when the last one
// stops. That matters, since pods on the host's network share addresses, a new pod may
// get the address of one that is going, and an endpoint may be in two slices at once.
//
// An event's key is only the address, as its Name. The set spans all origins of a
// merge, so there the changes have no cursor: the marker that follows them has it.
package address

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// OfPods follows the addresses of the pods in the view of in, which is usually
// [pod.Ready]. Port is a port's name or a number. If it is empty, the ports are 0.
func OfPods(in stream.Pipeline[pod.Summary], port string) stream.Pipeline[netip.AddrPort] {
	return union(in, port, func(s pod.Summary) []netip.AddrPort {
		if port == "" {
			return s.AddrPorts("0")
		}
		return s.AddrPorts(port)
	})
}

// OfSlices follows the addresses of the ready endpoints in a Service's slices. Port is
// the name of one of the Service's ports, or the number that the pods listen on. It may
// be empty if the Service has only one; if it has none or several, the ports are then 0.
func OfSlices(in stream.Pipeline[Slice], port string) stream.Pipeline[netip.AddrPort] {
	return union(in, port, func(s Slice) []netip.AddrPort {
		summary := pod.Summary{IPs: s.Ready, Ports: s.Ports}
		if port == "" && len(s.Ports) != 1 {
			return summary.AddrPorts("0")
		}
		if port == "" {
			return summary.AddrPorts(s.Ports[0].Name)
		}
		return summary.AddrPorts(port)
	})
}

func union[T any](in stream.Pipeline[T], port string, offers func(T) []netip.AddrPort) stream.Pipeline[netip.AddrPort] {
	return func(ctx context.Context, out chan<- stream.Event[netip.AddrPort]) error {
		if number, err := strconv.Atoi(port); errors.Is(err, strconv.ErrRange) || number < 0 || number > 65535 {
			return fmt.Errorf("the port %s is not from 0 to 65535", port)
		}
		if strings.Trim(port, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
			return fmt.Errorf("the port %q is neither a number nor a name that Kubernetes allows", port)
		}
		s := &set[T]{offers: offers, holders: map[netip.AddrPort]int{}}
		return in.Batches(ctx, func(batch []stream.Event[T]) error {
			for _, ev := range s.apply(batch) {
				if err := stream.Send(ctx, out, ev); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

type set[T any] struct {
	offers  func(T) []netip.AddrPort
	holders map[netip.AddrPort]int
	health  stream.Health
}

// apply returns the net effect of a batch, so an address that moves within it causes no event.
func (s *set[T]) apply(batch []stream.Event[T]) []stream.Event[netip.AddrPort] {
	var (
		shift  = map[netip.AddrPort]int{}
		causes = map[netip.AddrPort]stream.Cause{}
		others []stream.Event[netip.AddrPort]
	)
	for i := range batch {
		ev := &batch[i]
		switch ev.Type {
		case stream.Added:
			s.count(shift, ev.Object, +1)
		case stream.Modified:
			s.count(shift, ev.Object, +1)
			s.count(shift, ev.Old, -1)
		case stream.Deleted:
			for _, target := range s.count(shift, ev.Object, -1) {
				causes[target] = ev.Cause
			}
		default:
			if ev.Type.IsMarker() {
				s.health = ev.Health
			}
			others = append(others, stream.Event[netip.AddrPort]{
				Type: ev.Type, Cause: ev.Cause, Key: ev.Key, UID: ev.UID, Cursor: ev.Cursor, Err: ev.Err, Health: ev.Health,
			})
		}
	}

	last := &batch[len(batch)-1]
	events := append(s.settle(shift, causes), others...)
	merged := last.Key.Origin != ""
	if last.Type.IsChange() && (len(events) != 1 || merged) {
		events = append(events, stream.Event[netip.AddrPort]{
			Type: stream.Progress, Key: stream.Key{Origin: last.Key.Origin}, Cursor: last.Cursor, Health: s.health,
		})
	}
	for i := range events {
		events[i].Continues = i < len(events)-1
		if events[i].Type.IsChange() && !merged {
			events[i].Cursor = last.Cursor
		}
	}
	return events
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
