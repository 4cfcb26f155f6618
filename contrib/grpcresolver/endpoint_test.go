package grpcresolver_test

import (
	"net"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubestream/kubestream/contrib/grpcresolver"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestTerminatingEndpointsGetCallsOnlyWhileNoneIsReady(t *testing.T) {
	api := newCluster(t)
	terminate := func(r *replica, serving bool) {
		slice := r.slice(false)
		slice.Endpoints[0].Conditions.Serving, slice.Endpoints[0].Conditions.Terminating = &serving, new(true)
		must.Get(api.Put(slice))
	}
	a, b := api.start("web-0"), api.start("web-1")
	c := dial(t, grpcresolver.Service(api.Config(), "prod", "web", "grpc"))
	c.reaches(a, b)
	terminate(a, true)
	c.reaches(b)
	terminate(b, true)
	c.reaches(a, b)
	terminate(a, false)
	c.reaches(b)
	terminate(b, false)
	c.fails("no ready")
}

func TestADualStackPodGetsOneShareOfTheCalls(t *testing.T) {
	api := newCluster(t)
	dual, single := api.start("dual"), api.start("single")
	second := netip.AddrPortFrom(netip.IPv6Loopback(), dual.address.Port())
	listener, err := net.Listen("tcp", second.String())
	if err != nil {
		t.Skip("this machine cannot listen on IPv6 loopback:", err)
	}
	go func() { _ = dual.Serve(listener) }()

	slice := dual.slice(true)
	slice.Endpoints[0].TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: "prod", Name: dual.name}
	must.Get(api.Put(slice))
	slice = slice.DeepCopy()
	slice.Name, slice.AddressType, slice.Endpoints[0].Addresses = "dual-v6", discoveryv1.AddressTypeIPv6, []string{"::1"}
	must.Get(api.Put(slice))
	pod := dual.pod(true)
	pod.Status.PodIPs = []corev1.PodIP{{IP: pod.Status.PodIP}, {IP: "::1"}}
	must.Get(api.Put(pod))

	for name, r := range map[string]*grpcresolver.Resolver{
		"Service": grpcresolver.Service(api.Config(), "prod", "web", "grpc"),
		"Pods":    grpcresolver.Pods(api.Config(), kube.Query{Namespace: "prod"}, "grpc"),
	} {
		c := dial(t, r)
		for seen := map[uint16]bool{}; len(seen) < 2; {
			seen[netip.MustParseAddrPort(must.Get(c.call())).Port()] = true
		}
		toSingle := 0
		for range 120 {
			if must.Get(c.call()) == single.address.String() {
				toSingle++
			}
		}
		if toSingle < 55 || toSingle > 65 {
			t.Errorf("%s: the pod with one address got %d of 120 calls, want half", name, toSingle)
		}
	}
}
