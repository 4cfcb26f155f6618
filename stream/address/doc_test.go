package address_test

import (
	"context"
	"log"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
)

// This function is the snippet of docs/endpoints.md.
var _ = logEndpoints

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
