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
// hints, and whether it is ready, serving or terminating. [Usable] and [Near] are kube-proxy's policies.
//
// # Ports
//
//	"http"     the port of that name: a container's for pods, and the Service's for slices
//	"dns/UDP"  the same, of that protocol only
//	"8080"     the number that the pods listen on, which for a Service is one of its target ports
//	""         the only port of a Service that has exactly one; never that of a pod
//	"0"        no port, for a caller who wants only the IP addresses
//
// A pod or a Service that lacks the port gives no address. It is Skipped, under a name such as
// "web/htp" and with an error that lists its ports, until it has the port or has gone. If at the
// first sync there are such objects and no others, the stream ends with that error.
package address
