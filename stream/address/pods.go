package address

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// OfPods follows the set of addresses of the pods in the view of in, which is usually [pod.Ready].
// A pod need not declare the ports that it listens on, so a number is taken as it is.
func OfPods(in stream.Pipeline[pod.Summary], port string) stream.Pipeline[netip.AddrPort] {
	pipe.NotNil("address.OfPods", in == nil)
	return rewrite(in, port, func(ports *portCheck) rewriter[pod.Summary, netip.AddrPort] {
		s := newSet()
		return func(batch []stream.Event[pod.Summary]) changes[netip.AddrPort] {
			for i := range batch {
				switch ev := &batch[i]; ev.Type {
				case stream.Added:
					s.add(checkPod(ports, ev)...)
				case stream.Modified:
					s.add(checkPod(ports, ev)...)
					s.remove(stream.Removed, ev.Old.AddrPorts(port)...)
				case stream.Deleted:
					s.remove(ev.Cause, checkPod(ports, ev)...)
				}
			}
			return sorted(s.settle(batch[len(batch)-1].Key.Origin, batch[len(batch)-1].Cursor))
		}
	})
}

// OfEachPod is like [OfPods], but keeps the addresses of each pod together, under the pod's key.
// A balancer can then give a dual-stack pod one share of the traffic.
func OfEachPod(in stream.Pipeline[pod.Summary], port string) stream.Pipeline[[]netip.AddrPort] {
	pipe.NotNil("address.OfEachPod", in == nil)
	checked := rewrite(in, port, func(ports *portCheck) rewriter[pod.Summary, pod.Summary] {
		return func(batch []stream.Event[pod.Summary]) changes[pod.Summary] {
			events := slices.DeleteFunc(slices.Clone(batch), func(ev stream.Event[pod.Summary]) bool { return !ev.Type.IsChange() })
			for i := range events {
				checkPod(ports, &events[i])
			}
			return sorted(events)
		}
	})
	return stream.Map(checked, func(s pod.Summary) []netip.AddrPort { return s.AddrPorts(port) })
}

// checkPod returns the addresses of the pod in a change, and notes whether it has the port.
func checkPod(ports *portCheck, ev *stream.Event[pod.Summary]) []netip.AddrPort {
	targets := ev.Object.AddrPorts(ports.port)
	var problem error
	if ev.Type != stream.Deleted && len(targets) == 0 && len(ev.Object.IPs) > 0 {
		problem = missingPort(ev.Key, ev.Object, ports.port)
	}
	ports.found = ports.found || len(targets) > 0
	ports.note(ev.Key, ev.Cursor, problem)
	return targets
}

func missingPort(key stream.Key, s pod.Summary, port string) error {
	if port == "" {
		// Its only named port may be for metrics, since a pod need neither name nor declare its main one.
		return fmt.Errorf("a port must be chosen for the pod %q: %s; %s", key, nameOne, spellPorts("named ports", s.Ports))
	}
	return fmt.Errorf("the pod %q has no port %q; %s", key, port, spellPorts("named ports", s.Ports))
}
