package grpcresolver_test

import (
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/kubestream/kubestream/test/rig/must"
)

func TestAClientKeepsItsOwnServiceConfigAndStillBalances(t *testing.T) {
	k := newCluster(t)
	a, b := k.start("a"), k.start("b")
	c := dial(t, byService(k.Config(), "grpc"), grpc.WithDefaultServiceConfig(
		`{"methodConfig":[{"name":[{"service":"grpc.health.v1.Health","method":"List"}],"maxResponseMessageBytes":1}]}`))
	c.reaches(a, b)
	if _, err := grpc_health_v1.NewHealthClient(c).List(t.Context(), &grpc_health_v1.HealthListRequest{}); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("got %v, although the client's config limits the response", err)
	}

	k.remove(a)
	k.remove(b)
	c.fails("no ready")
	if config := c.GetMethodConfig("/grpc.health.v1.Health/List"); config.MaxRespSize == nil {
		t.Error("the client's config is lost while there is no address")
	}
}

func TestAClientMayChooseAnotherPolicy(t *testing.T) {
	for _, options := range [][]grpc.DialOption{
		{grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"pick_first":{}}]}`)},
		{grpc.WithDefaultServiceConfig(`{"loadBalancingPolicy":"pick_first"}`)},
		{grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"pick_first":{}}]}`), grpc.WithDisableServiceConfig()},
	} {
		k := newCluster(t)
		a, b := k.start("a"), k.start("b")
		c := dial(t, byService(k.Config(), "grpc"), options...)
		if must.Get(c.call()) == b.address.String() {
			a, b = b, a
		}
		time.Sleep(50 * time.Millisecond) // round_robin would connect to the other one meanwhile
		c.reaches(a)
		k.remove(a)
		c.reaches(b)
	}
}
