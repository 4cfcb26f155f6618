package address_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/stream/store"
)

func ExampleOfPods() {
	onHost := pod.Summary{Ready: true, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, Ports: []pod.Port{{Name: "http", Number: 8080}}}
	var pods memory.Collection[pod.Summary]
	pods.Put("prod", "web-old", onHost)
	pods.Put("prod", "web-new", onHost)

	targets := address.OfPods(pod.Ready(kubestream.Pipeline(pods.Backend(nil))), "http")
	for ev := range targets.Start(context.Background()).All() {
		fmt.Println(ev)
		if ev.Type == stream.Synced {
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
		fmt.Println(ev)
		if ev.Type == stream.Synced {
			break
		}
	}
	// Output:
	// added 10.0.0.1:8080
	// added 10.0.0.2:8080
	// synced (listed)
}

func ExampleEndpoints() {
	cluster, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	_, _ = cluster.Put(&discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web-x7k2p", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		Ports:      []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
		Endpoints: []discoveryv1.Endpoint{{
			Addresses:  []string{"10.0.0.1"},
			Zone:       new("zone-a"),
			Conditions: discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)},
		}},
	})
	cfg := cluster.Config()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	web := kubestream.Pipeline(kubestream.EndpointSlices(cfg, "prod", "web"))
	var pool store.Store[address.Endpoint]
	go func() { _ = pool.Run(ctx, address.Endpoints(web, "http", address.Usable)) }()

	now, err := pool.Until(ctx, func(now *store.Snapshot[address.Endpoint]) bool { return now.Len() > 0 })
	if err != nil {
		log.Panic(err)
	}
	for _, e := range now.All() {
		fmt.Println(e.Addresses, e.Zone, "terminating:", e.Terminating)
	}
	// Output: [10.0.0.1:8080] zone-a terminating: true
}
