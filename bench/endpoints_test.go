//go:build unix

package bench_test

import (
	"context"
	"net/netip"
	"slices"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/bench/internal/workload"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
)

// The job in this file is a load balancer's: to hear of each endpoint that becomes usable or unusable.

var endpointsJob = scenario{
	contestants: []contestant{
		endpointsInformer,
		oursEndpoints("kubestream", address.Usable),
		oursEndpoints("kubestream-near", address.Near("node-0001", "europe-west1-b")),
		oursEndpoints("kubestream-own-policy", func(all []address.Endpoint) []address.Endpoint {
			return slices.DeleteFunc(all, func(e address.Endpoint) bool { return !e.Ready })
		}),
	},
	measure: (*trial).syncThenChurn,
}

// BenchmarkEndpoints follows one Service, as a load balancer does. That is too little to show the cost of a
// first sync or the heap, so it also follows many, which works because the server ignores selectors.
func BenchmarkEndpoints(b *testing.B) {
	for _, kind := range []workload.Kind{workload.OneService, workload.DualStackService, workload.KindNamed("endpointslices")} {
		b.Run("kind="+kind.Name, func(b *testing.B) {
			server, job := serveEndpoints(b, kind, *podCount), endpointsJob
			if kind.Name != "endpointslices" {
				job.measure = func(t *trial) figures { return figures{cpuUnit: t.churn()[cpuUnit]} }
			}
			compare(b, job.contestants, func(tb testing.TB, c contestant) figures { return job.run(tb, server, c) })
		})
	}
}

func TestEveryBalancerEndsWithTheSameEndpoints(t *testing.T) {
	for _, server := range []*workload.Server{serveEndpoints(t, workload.KindNamed("endpointslices"), 20), serveEndpoints(t, workload.DualStackService, 20)} {
		for _, c := range endpointsJob.contestants {
			if got := endpointsJob.run(t, server, c); got[allocsUnit] == 0 {
				t.Errorf("%s: nothing was measured: %v", c.name, got)
			}
		}
	}
}

// serveEndpoints returns a server whose digests are those of the ready endpoints.
func serveEndpoints(tb testing.TB, kind workload.Kind, scale int) *workload.Server {
	server := servers(tb)(tb, kind.Spec(scale))
	parts := make([]uint64, server.Pods)
	server.Churned = 0
	kind.History(server.Pods, server.Updates, func(object workload.Object, isUpdate bool) {
		part := &parts[workload.Number(object.GetName())]
		server.Churned -= *part
		*part = 0
		for _, e := range object.(*discoveryv1.EndpointSlice).Endpoints {
			if *e.Conditions.Ready {
				*part += workload.Digest(e.TargetRef.Name, netip.MustParseAddr(e.Addresses[0]))
			}
		}
		server.Churned += *part
		if !isUpdate {
			server.Listed = server.Churned
		}
	})
	return server
}

func oursEndpoints(name string, policy func([]address.Endpoint) []address.Endpoint) contestant {
	return contestant{name, func(ctx context.Context, cfg *rest.Config, views []*view) error {
		s := address.Endpoints(kubestream.Pipeline(kubestream.EndpointSlices(cfg, "prod", "web")), "http", policy).Start(ctx)
		defer s.Close()
		change := func(e address.Endpoint, usable bool) {
			for _, target := range e.Addresses {
				views[0].change(e.Pod.Name, target.Addr(), usable)
			}
		}
		for ev := range s.Events() {
			switch ev.Type {
			case stream.Added, stream.Deleted:
				change(ev.Object, ev.Type == stream.Added)
			case stream.Modified:
				change(ev.Old, false)
				change(ev.Object, true)
			default:
			}
		}
		return s.Err()
	}}
}

// endpointsInformer does as kube-proxy: since an endpoint may move between slices, it
// works out a Service's endpoints again when one changes, and compares them with the last.
var endpointsInformer = contestant{"informer", func(ctx context.Context, cfg *rest.Config, views []*view) error {
	informer, err := stockInformer(cfg, workload.KindNamed("endpointslices"))
	if err != nil {
		return err
	}
	services := map[string]*balancedService{}
	put := func(object any) {
		slice := object.(*discoveryv1.EndpointSlice)
		name := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		if services[name] == nil {
			services[name] = &balancedService{slices: map[string]*discoveryv1.EndpointSlice{}}
		}
		services[name].put(slice, views[0])
	}
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: put, UpdateFunc: func(_, object any) { put(object) }}); err != nil {
		return err
	}
	informer.RunWithContext(ctx)
	return context.Cause(ctx)
}}

type balancedService struct {
	slices map[string]*discoveryv1.EndpointSlice
	usable map[netip.AddrPort]string // the name of the pod
}

func (s *balancedService) put(changed *discoveryv1.EndpointSlice, v *view) {
	s.slices[changed.Name] = changed
	usable := make(map[netip.AddrPort]string, len(s.usable))
	for _, slice := range s.slices {
		for i := range slice.Endpoints {
			if e := &slice.Endpoints[i]; *e.Conditions.Ready {
				usable[netip.AddrPortFrom(netip.MustParseAddr(e.Addresses[0]), uint16(*slice.Ports[0].Port))] = e.TargetRef.Name
			}
		}
	}
	for target, pod := range s.usable {
		if usable[target] != pod {
			v.change(pod, target.Addr(), false)
		}
	}
	for target, pod := range usable {
		if s.usable[target] != pod {
			v.change(pod, target.Addr(), true)
		}
	}
	s.usable = usable
}
