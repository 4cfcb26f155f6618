package address_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
)

func ExampleOfPods() {
	onHost := pod.Summary{Ready: true, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, Ports: []pod.Port{{Name: "http", Number: 8080}}}
	var pods memory.Collection[pod.Summary]
	pods.Put("prod", "web-old", onHost)
	pods.Put("prod", "web-new", onHost)

	targets := address.OfPods(pod.Ready(kubestream.Pipeline(pods.Backend(nil))), "http")
	for ev := range targets.Start(context.Background()).All() {
		if fmt.Println(ev); ev.Type == stream.Synced {
			break
		}
	}
	// Output:
	// added 10.0.0.1:8080
	// synced (listed)
}

func ExampleOfSlices() {
	cluster, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	_, _ = cluster.Put(endpointSlice("web", "web-x7k2p", 1, 3))
	cfg := cluster.Config()

	targets := address.OfSlices(kubestream.Pipeline(kubestream.EndpointSlices(cfg, "prod", "web")), "http")
	for ev := range targets.Start(context.Background()).All() {
		if fmt.Println(ev); ev.Type == stream.Synced {
			break
		}
	}
	// Output:
	// added 10.0.0.1:8080
	// added 10.0.0.2:8080
	// synced (listed)
}
