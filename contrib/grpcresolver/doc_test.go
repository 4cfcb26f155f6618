package grpcresolver_test

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/contrib/grpcresolver"
)

// This function is the snippet of docs/endpoints.md.
var _ = dialWeb

func dialWeb(cfg *rest.Config, creds credentials.TransportCredentials) (*grpc.ClientConn, error) {
	web := grpcresolver.Service(cfg, "prod", "web", "grpc")
	return grpc.NewClient(web.Target(), grpc.WithResolvers(web), grpc.WithTransportCredentials(creds))
}
