// Package grpcresolver makes a gRPC client balance over the ready pods of a Service or a selector.
//
//	web := grpcresolver.Service(cfg, "prod", "web", "grpc")
//	conn, err := grpc.NewClient(web.Target(), grpc.WithResolvers(web), credentials)
//
// A dual-stack pod gets one share of the calls, over whichever of its addresses connects first.
//
// Nothing is registered globally. The client starts the watch with its first call, and ends it
// when it is closed or goes idle.
//
// While the API server is unreachable, calls go to the last known addresses. While there
// are no addresses, calls fail with codes.Unavailable and the reason, such as missing rights
// or no ready pod. Calls with grpc.WaitForReady wait instead. The resolver retries every
// failure, except a mistake in the program such as a malformed selector.
//
// Calls go round robin, unless the client's grpc.WithDefaultServiceConfig chooses another
// policy. The rest of that config, such as retries, holds too.
package grpcresolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"

	"google.golang.org/grpc/resolver"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
)

const scheme = "kubestream"

// A Resolver finds the addresses of one target. Pass it to grpc.WithResolvers. Clients
// may share it, and each then has a watch of its own. If it was made with an invalid
// argument, every call fails with an error that says so.
type Resolver struct {
	host     string
	backends stream.Pipeline[backend]
	none     error // the error of a call while there is no address
	invalid  error
}

// Service resolves to the ready endpoints of a Service. If none is ready, it uses those
// that are terminating and still serve, as kube-proxy does.
//
// The port is given as in package [address], and may be empty if the Service has only one.
// The options may be left out, and their KeepTrying is always on.
//
// It needs the rights to list and watch endpointslices. TLS verifies the host NAME.NAMESPACE.svc.
func Service(cfg *rest.Config, namespace, name, port string, options ...kubestream.Options[address.Slice]) *Resolver {
	endpoints := address.Endpoints(pipeline(kubestream.EndpointSlices(cfg, namespace, name), options), port, address.Usable)
	return &Resolver{
		host:     name + "." + namespace + ".svc",
		backends: stream.Map(endpoints, func(e address.Endpoint) backend { return e.Addresses }),
		none:     fmt.Errorf("the Service %s/%s has no ready endpoint%s", namespace, name, withPort(port)),
		invalid:  errors.Join(checkName("namespace", namespace), checkName("Service", name)),
	}
}

// Pods resolves to the ready pods that q selects. Port is the name of a container's
// port, or a number. The options are as for [Service].
//
// It needs the rights to list and watch pods. Pods have no host name in common, so for
// TLS give the one in their certificates with grpc.WithAuthority.
func Pods(cfg *rest.Config, q kube.Query, port string, options ...kubestream.Options[pod.Summary]) *Resolver {
	return &Resolver{
		host:     "pods",
		backends: address.OfEachPod(pod.Ready(pipeline(kubestream.Pods(cfg, q), options)), port),
		none:     fmt.Errorf("no ready pod%s in %s matches the query (labels %q)", withPort(port), cmp.Or(q.Namespace, "any namespace"), q.Labels),
	}
}

// New resolves to the view of any pipeline, such as [address.OfPods] over a merge of
// clusters. Each address gets one share of the calls. Host is the authority of the calls,
// which TLS verifies. A pipeline that fails is run again.
func New(host string, addresses stream.Pipeline[netip.AddrPort]) *Resolver {
	r := &Resolver{host: host, none: fmt.Errorf("%s has no address", host)}
	r.backends = stream.Map(addresses, func(a netip.AddrPort) backend { return backend{a} })
	if host == "" {
		r.invalid = errors.New("the host is empty")
	}
	return r
}

// Target returns the first argument for grpc.NewClient.
func (r *Resolver) Target() string {
	return (&url.URL{Scheme: scheme, Path: "/" + r.host}).String()
}

// Scheme implements [resolver.Builder].
func (r *Resolver) Scheme() string { return scheme }

// Build implements [resolver.Builder]. gRPC calls it.
func (r *Resolver) Build(target resolver.Target, client resolver.ClientConn, _ resolver.BuildOptions) (resolver.Resolver, error) {
	switch {
	case r.invalid != nil:
		return nil, fmt.Errorf("grpcresolver: %w", r.invalid)
	case r.backends == nil:
		return nil, errors.New("grpcresolver: make the Resolver with Service, Pods or New")
	case target.Endpoint() != r.host:
		return nil, fmt.Errorf("grpcresolver: the client's target is %q, but its resolver is for %q", target.String(), r.Target())
	}
	ctx, cancel := context.WithCancel(context.Background())
	f := &follower{client: client, configs: configsFor(client), none: r.none, cancel: cancel}
	f.running.Go(func() { f.run(ctx, r.backends) })
	return f, nil
}

// pipeline keeps trying, because a client lives long, and should start to work once its role binding arrives.
func pipeline[T any](b source.Backend[T], options []kubestream.Options[T]) stream.Pipeline[T] {
	options = slices.Clone(options)
	if len(options) == 0 {
		options = make([]kubestream.Options[T], 1)
	}
	options[0].KeepTrying = true
	return kubestream.Pipeline(b, options...)
}

func withPort(port string) string {
	if port == "" {
		return ""
	}
	return " with the port " + port
}

// checkName keeps out the empty namespace, which would mean all, and names that would change the selector.
func checkName(kind, name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%q is not the name of a %s", name, kind)
	}
	return nil
}
