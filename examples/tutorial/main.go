// Balancer is a reverse proxy that spreads requests over the ready pods of a Service.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/balance"
	"github.com/kubestream/kubestream/stream/probe"
)

func main() {
	service := flag.String("service", "web", "the name of the Service")
	port := flag.String("port", "http", "the name of the Service's port")
	flag.Parse()

	cfg, namespace, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	handler := newBalancer(context.Background(), cfg, namespace, *service, *port)
	server := &http.Server{Addr: ":8080", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

// newBalancer returns the proxy's handler. It follows the Service until ctx ends.
func newBalancer(ctx context.Context, cfg *rest.Config, namespace, service, port string) http.Handler {
	host := service + "." + namespace + ".svc"

	slices := kubestream.Pipeline(kubestream.EndpointSlices(cfg, namespace, service))
	addresses := address.OfSlices(slices, port)
	pods := balance.Start(ctx, host, addresses)

	mux := http.NewServeMux()
	mux.Handle("/readyz", probe.Ready(10*time.Minute, pods.Stats))
	mux.Handle("/", &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: host}) },
		Transport: pods,
	})
	return mux
}
