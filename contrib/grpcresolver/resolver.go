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
// or no ready pod. Calls with grpc.WaitForReady wait instead. The resolver never stops retrying.
//
// The resolver brings a service config that chooses round_robin, and gRPC prefers it
// to the client's default config. To use another policy, or retries, pass both
// grpc.WithDisableServiceConfig and your grpc.WithDefaultServiceConfig.
package grpcresolver

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"go.uber.org/zap"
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

// Options adjust [Service] and [Pods]. For any other setting, use [New].
type Options struct {
	// Logger receives failures and recoveries. By default nothing is logged.
	Logger *zap.Logger

	// StallTimeout is how long the API server may be silent before the resolver
	// reconnects. The default is 80 s, and the least is 2 s.
	StallTimeout time.Duration
}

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
// The port is the name of one of the Service's ports, or the number that the pods listen
// on (the targetPort). It may be empty if the Service has only one. The options may be left out.
//
// It needs the rights to list and watch endpointslices. TLS verifies the host NAME.NAMESPACE.svc.
func Service(cfg *rest.Config, namespace, name, port string, options ...Options) *Resolver {
	slices := pipeline(kubestream.EndpointSlices(cfg, namespace, name), options)
	endpoints := address.Endpoints(slices, port, address.Usable)
	r := &Resolver{host: name + "." + namespace + ".svc", backends: stream.Map(endpoints, func(e address.Endpoint) backend { return e.Addresses })}
	r.none = fmt.Errorf("the Service %s/%s has no ready endpoint%s", namespace, name, withPort(port))
	r.invalid = errors.Join(checkName("namespace", namespace), checkName("Service", name))
	if port != "" {
		r.invalid = errors.Join(r.invalid, checkPort(port))
	}
	return r
}

// Pods resolves to the ready pods that q selects. Port is the name of a container's
// port, or a number. The options may be left out.
//
// It needs the rights to list and watch pods. Pods have no host name in common, so for
// TLS give the one in their certificates with grpc.WithAuthority.
func Pods(cfg *rest.Config, q kube.Query, port string, options ...Options) *Resolver {
	ready := pod.Ready(pipeline(kubestream.Pods(cfg, q), options))
	r := &Resolver{host: "pods", backends: stream.Map(ready, func(p pod.Summary) backend { return p.AddrPorts(port) })}
	where := "any namespace"
	if q.Namespace != "" {
		where = q.Namespace
	}
	r.none = fmt.Errorf("no ready pod%s in %s matches the query (labels %q)", withPort(port), where, q.Labels)
	r.invalid = checkPort(port)
	return r
}

// New resolves to the view of any pipeline, such as [address.OfPods] over a merge of
// clusters. Each address gets one share of the calls. Host is the authority of the calls,
// which TLS verifies. A pipeline that fails is run again.
func New(host string, addresses stream.Pipeline[netip.AddrPort]) *Resolver {
	backends := stream.Map(addresses, func(a netip.AddrPort) backend { return backend{a} })
	r := &Resolver{host: host, backends: backends, none: fmt.Errorf("%s has no address", host)}
	if host == "" || addresses == nil {
		r.invalid = errors.New("a resolver needs a host and a pipeline")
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
	f := &follower{client: client, none: r.none, cancel: cancel}
	f.running.Go(func() { f.run(ctx, r.backends) })
	return f, nil
}

func pipeline[T any](b source.Backend[T], options []Options) stream.Pipeline[T] {
	if len(options) > 1 { // the library's helper for this is internal, and may differ in the version that a user has
		return func(context.Context, chan<- stream.Event[T]) error {
			return errors.New("several values of Options were given: put all settings in one")
		}
	}
	var opts Options
	if len(options) == 1 {
		opts = options[0]
	}
	// A client lives long, and should start to work once its role binding arrives.
	return kubestream.Pipeline(b, kubestream.Options[T]{Logger: opts.Logger, StallTimeout: opts.StallTimeout, KeepTrying: true})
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

func checkPort(port string) error {
	number, err := strconv.Atoi(port)
	if err == nil && len(validation.IsValidPortNum(number)) > 0 || len(validation.IsDNS1123Label(port)) > 0 {
		return fmt.Errorf("the port %q is neither a name nor a number from 1 to 65535", port)
	}
	return nil
}
