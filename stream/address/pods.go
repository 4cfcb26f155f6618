package address

import (
	"cmp"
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
	return rewrite(in, port, func(l *lacking) rewriter[pod.Summary, netip.AddrPort] {
		s := newSet()
		return func(batch []stream.Event[pod.Summary]) []stream.Event[netip.AddrPort] {
			for i := range batch {
				switch ev := &batch[i]; ev.Type {
				case stream.Added:
					s.add(checkPod(l, ev)...)
				case stream.Modified:
					s.add(checkPod(l, ev)...)
					s.remove(stream.Removed, addressesOf(ev.Old, port)...)
				case stream.Deleted:
					s.remove(ev.Cause, checkPod(l, ev)...)
				}
			}
			return s.settle(batch[len(batch)-1].Key.Origin, batch[len(batch)-1].Cursor)
		}
	})
}

// OfEachPod is like [OfPods], but keeps the addresses of each pod together, under the pod's key.
// A balancer can then give a dual-stack pod one share of the traffic.
func OfEachPod(in stream.Pipeline[pod.Summary], port string) stream.Pipeline[[]netip.AddrPort] {
	pipe.NotNil("address.OfEachPod", in == nil)
	checked := rewrite(in, port, func(l *lacking) rewriter[pod.Summary, pod.Summary] {
		return func(batch []stream.Event[pod.Summary]) []stream.Event[pod.Summary] {
			changes := slices.DeleteFunc(slices.Clone(batch), func(ev stream.Event[pod.Summary]) bool { return !ev.Type.IsChange() })
			for i := range changes {
				checkPod(l, &changes[i])
			}
			return changes
		}
	})
	return stream.Map(checked, func(s pod.Summary) []netip.AddrPort { return addressesOf(s, port) })
}

func addressesOf(s pod.Summary, port string) []netip.AddrPort { return s.AddrPorts(cmp.Or(port, "0")) }

// checkPod returns the addresses of the pod in a change, and notes whether it has the port.
func checkPod(l *lacking, ev *stream.Event[pod.Summary]) []netip.AddrPort {
	targets := addressesOf(ev.Object, l.port)
	var problem error
	if ev.Type != stream.Deleted && len(targets) == 0 && len(ev.Object.IPs) > 0 {
		problem = fmt.Errorf("the pod %q has no port %q; its named ports are %s", ev.Key, l.port, spellPorts(ev.Object.Ports))
	}
	l.found = l.found || len(targets) > 0
	l.note(ev.Key, ev.Cursor, problem)
	return targets
}
