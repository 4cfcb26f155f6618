package address_test

import (
	"context"
	"log"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
)

// The functions in this file are the snippets of docs/endpoints.md.
var _ = []any{logAddresses, logEndpoints, inZone}

func logAddresses(ctx context.Context, cfg *rest.Config) error {
	pods := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{Namespace: "prod", Labels: "app=web"}))
	for ev, err := range address.OfPods(pod.Ready(pods), "http").Start(ctx).All() {
		if err != nil {
			return err
		}
		log.Println(ev) // such as "added 10.0.0.1:8080"
	}
	return nil
}

func logEndpoints(ctx context.Context, cfg *rest.Config) error {
	web := kubestream.Pipeline(kubestream.EndpointSlices(cfg, "prod", "web"))
	for ev, err := range address.Endpoints(web, "http", address.Usable).Start(ctx).All() {
		if err != nil {
			return err
		}
		switch e := ev.Object; ev.Type {
		case stream.Added, stream.Modified:
			log.Println("use", e.Addresses, "of pod", e.Pod, "in zone", e.Zone)
		case stream.Deleted:
			log.Println("drain", e.Addresses)
		}
	}
	return nil
}

// inZone is a policy that prefers the usable endpoints that are hinted for one zone.
func inZone(zone string) func([]address.Endpoint) []address.Endpoint {
	return func(all []address.Endpoint) []address.Endpoint {
		near := slices.DeleteFunc(address.Usable(all), func(e address.Endpoint) bool {
			return !slices.Contains(e.ForZones, zone)
		})
		if len(near) > 0 {
			return near
		}
		return address.Usable(all)
	}
}
