package main

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/derive"
)

// A route says where the requests for one host and path go. A route with a problem has no endpoints.
type route struct {
	Ingress     stream.Key
	Endpoints   []netip.AddrPort
	Certificate string // the start of its SHA-256 fingerprint; empty for plain HTTP
	Problem     string
}

// fingerprint is all that is kept of a Secret. It is empty if the Secret holds no valid key pair.
func fingerprint(secret *corev1.Secret) string {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(pair.Certificate[0]))
}

// watch follows the objects of a built-in type, and keeps of each what keep returns.
func watch[O kube.Object, T any](cfg *rest.Config, q kube.Query, kind O, keep func(O) T) stream.Pipeline[T] {
	q.OmitManagedFields = true
	return kubestream.Pipeline(source.Project(kube.HTTP[O](cfg, kube.ResourceOf(kind), q), keep))
}

// routes is the routing table. If several Ingresses have the same host and path, the first by namespace and name wins.
func routes(cfg *rest.Config, namespace string) stream.Pipeline[route] {
	all := kube.Query{Namespace: namespace}
	ingresses := derive.From(watch(cfg, all, &networkingv1.Ingress{}, func(in *networkingv1.Ingress) networkingv1.IngressSpec { return in.Spec }))
	services := derive.From(watch(cfg, all, &corev1.Service{}, func(s *corev1.Service) []corev1.ServicePort { return s.Spec.Ports }))
	endpointSlices := derive.From(watch(cfg, all, &discoveryv1.EndpointSlice{}, address.SummarizeSlice))
	slicesOf := derive.NewIndex(endpointSlices, func(key stream.Key, s address.Slice) []stream.Key { return []stream.Key{key.WithName(s.Service)} })
	secrets := derive.OnDemand(func(key stream.Key) stream.Pipeline[string] {
		return watch(cfg, kube.Query{Namespace: key.Namespace, Name: key.Name}, &corev1.Secret{}, fingerprint)
	})

	resolve := func(c *derive.Context, ingress stream.Key, secure *networkingv1.IngressTLS, to *networkingv1.IngressServiceBackend) route {
		r := route{Ingress: ingress}
		if secure != nil {
			var err error
			r.Certificate, err = secrets.Get(c, ingress.WithName(secure.SecretName))
			if r.Certificate == "" {
				r.Problem = fmt.Sprintf("secret %s: %v", secure.SecretName, cmp.Or[any](err, "no valid key pair"))
				return r
			}
		}
		ports, err := services.Get(c, ingress.WithName(to.Name))
		at := slices.IndexFunc(ports, func(p corev1.ServicePort) bool {
			return p.Protocol == corev1.ProtocolTCP && (p.Port == to.Port.Number || p.Name != "" && p.Name == to.Port.Name)
		})
		if at < 0 {
			r.Problem = fmt.Sprintf("service %s: %v", to.Name, cmp.Or[any](err, "no such TCP port"))
			return r
		}
		var found []address.Slice
		for _, slice := range slicesOf.Lookup(c, ingress.WithName(to.Name)) {
			found = append(found, slice)
		}
		for _, endpoint := range address.Usable(address.EndpointsOf(found, ports[at].Name)) {
			r.Endpoints = append(r.Endpoints, endpoint.Addresses[0])
		}
		return r
	}

	return derive.FlatMap(ingresses, func(c *derive.Context, key stream.Key, spec networkingv1.IngressSpec) map[stream.Key]route {
		table := map[stream.Key]route{}
		add := func(host, match string, to *networkingv1.IngressBackend) {
			if to != nil && to.Service != nil {
				table[stream.Key{Name: cmp.Or(host, "*") + match}] = resolve(c, key, tlsFor(spec, host), to.Service)
			}
		}
		add("", " Default", spec.DefaultBackend)
		for _, rule := range spec.Rules {
			for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
				add(rule.Host, path.Path+" "+string(*cmp.Or(path.PathType, new(networkingv1.PathTypePrefix))), &path.Backend)
			}
		}
		return table
	})
}

// tlsFor returns the TLS entry of a host, or nil. An entry with that host wins over a wildcard, and that over one with no hosts.
func tlsFor(spec networkingv1.IngressSpec, host string) *networkingv1.IngressTLS {
	_, domain, _ := strings.Cut(host, ".")
	for _, wanted := range []string{host, "*." + domain, ""} {
		for _, entry := range spec.TLS {
			if slices.Contains(entry.Hosts, wanted) || wanted == "" && len(entry.Hosts) == 0 {
				return &entry
			}
		}
	}
	return nil
}
