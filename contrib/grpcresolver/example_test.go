package grpcresolver_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kubestream/kubestream/contrib/grpcresolver"
	"github.com/kubestream/kubestream/source/kube"
)

func Example() {
	cfg, stop := exampleCluster()
	defer stop()
	credentials := grpc.WithTransportCredentials(insecure.NewCredentials())

	web := grpcresolver.Service(cfg, "prod", "web", "grpc")
	conn, err := grpc.NewClient(web.Target(), grpc.WithResolvers(web), credentials)
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()

	answer, err := grpc_health_v1.NewHealthClient(conn).Check(context.Background(), &grpc_health_v1.HealthCheckRequest{})
	fmt.Println(answer.GetStatus(), err)
	// Output: SERVING <nil>
}

func ExamplePods() {
	cfg, stop := exampleCluster()
	defer stop()
	credentials := grpc.WithTransportCredentials(insecure.NewCredentials())

	cache := grpcresolver.Pods(cfg, kube.Query{Namespace: "prod", Labels: "app=cache"}, "9000")
	conn, err := grpc.NewClient(cache.Target(), grpc.WithResolvers(cache), credentials)
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()

	_, err = grpc_health_v1.NewHealthClient(conn).Check(context.Background(), &grpc_health_v1.HealthCheckRequest{})
	fmt.Println(err)
	// Output: rpc error: code = Unavailable desc = no ready pod with the port 9000 in prod matches the query (labels "app=cache")
}
