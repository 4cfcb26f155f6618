package grpcresolver_test

import (
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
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

// A countedPolicy is pick_first under another name. It counts its balancers, which shows whether a client uses it.
type countedPolicy struct{ built, closed atomic.Int32 }

var counted countedPolicy

func init() { balancer.Register(&counted) }

func (*countedPolicy) Name() string { return "counted" }

func (p *countedPolicy) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	p.built.Add(1)
	return countedBalancer{balancer.Get("pick_first").Build(cc, opts), p}
}

type countedBalancer struct {
	balancer.Balancer
	policy *countedPolicy
}

func (b countedBalancer) Close() {
	b.policy.closed.Add(1)
	b.Balancer.Close()
}

func TestAClientMayChooseAnotherPolicy(t *testing.T) {
	for _, options := range [][]grpc.DialOption{
		{grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"counted":{}}]}`)},
		{grpc.WithDefaultServiceConfig(`{"loadBalancingPolicy":"counted"}`)},
		{grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"counted":{}}]}`), grpc.WithDisableServiceConfig()},
	} {
		counted.built.Store(0)
		counted.closed.Store(0)
		k := newCluster(t)
		a, b := k.start("a"), k.start("b")
		c := dial(t, byService(k.Config(), "grpc"), options...)
		if must.Get(c.call()) == b.address.String() {
			a, b = b, a
		}
		c.reaches(a)
		k.remove(a)
		c.reaches(b)
		if built, closed := counted.built.Load(), counted.closed.Load(); built != 1 || closed != 0 {
			t.Errorf("the client's policy was built %d times and closed %d times, want 1 and 0", built, closed)
		}
		must.OK(t, c.Close())
	}
}
