// Proxy is an HTTP reverse proxy that balances each request over the ready endpoints of a Service.
// It must run where it can reach the pods' addresses, which usually means inside the cluster.
//
//	proxy --service NAME [--namespace NAME] [--port NAME] [--listen ADDRESS] [--kubeconfig FILE] [--context NAME]
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/examples/internal/sample"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/balance"
)

func main() { sample.Main(run) }

func run(ctx context.Context, args []string, stderr io.Writer) int {
	flags := flag.NewFlagSet("proxy", flag.ContinueOnError)
	namespace := flags.String("namespace", "default", "the `name` of the Service's namespace")
	service := flags.String("service", "", "the `name` of the Service")
	port := flags.String("port", "", "the `name` of the Service's port (default its only one)")
	listen := flags.String("listen", "127.0.0.1:8080", "the `address` to listen on")
	check := func() error {
		if *service == "" {
			return errors.New("--service is required")
		}
		return nil
	}
	work := func(cfg *rest.Config, log *zap.Logger) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *listen)
		if err != nil {
			return err
		}
		return serve(ctx, listener, cfg, *namespace, *service, *port, log)
	}
	return sample.Program{Flags: flags, Check: check, Work: work}.Run(ctx, args, stderr)
}

// serve proxies until ctx ends, and then lets the requests that are under way finish.
func serve(ctx context.Context, listener net.Listener, cfg *rest.Config, namespace, service, port string, log *zap.Logger) error {
	host := service + "." + namespace + ".svc"
	slices := kubestream.Pipeline(kubestream.EndpointSlices(cfg, namespace, service))
	backends := balance.Start(context.WithoutCancel(ctx), host, address.OfSlices(slices, port))
	defer backends.Close()

	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: host})
			r.SetXForwarded()
		},
		Transport: backends,
		ErrorLog:  zap.NewStdLog(log),
	}}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
