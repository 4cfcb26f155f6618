package grpcresolver_test

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/contrib/grpcresolver"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A replica is a real gRPC server, which the cluster knows as a pod and an endpoint of prod/web.
type replica struct {
	*grpc.Server
	name    string
	address netip.AddrPort
}

func serve(name string, listener net.Listener) *replica {
	r := &replica{Server: grpc.NewServer(), name: name, address: netip.MustParseAddrPort(listener.Addr().String())}
	grpc_health_v1.RegisterHealthServer(r, health.NewServer())
	go func() { _ = r.Serve(listener) }()
	return r
}

// slice has this replica alone, as when a named targetPort differs from pod to pod.
func (r *replica) slice(ready bool) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "prod", Name: r.name, Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{r.address.Addr().String()}, Conditions: discoveryv1.EndpointConditions{Ready: &ready}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("grpc"), Port: new(int32(r.address.Port()))}},
	}
}

func (r *replica) pod(ready bool) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: r.name, Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "grpc", ContainerPort: int32(r.address.Port())}}}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: r.address.Addr().String()},
	}
	if ready {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return p
}

func exampleCluster() (cfg *rest.Config, stop func()) {
	api := must.Get(kubetest.NewServer(kubetest.Options{}))
	web := serve("web-0", must.Get(net.Listen("tcp", "127.0.0.1:0")))
	must.Get(api.Put(web.slice(true)))
	return api.Config(), func() {
		web.Stop()
		api.Close()
	}
}

type cluster struct {
	*kubetest.Server
	t *testing.T
}

func newCluster(t *testing.T) cluster {
	api := must.Get(kubetest.NewServer(kubetest.Options{}))
	t.Cleanup(api.Close)
	return cluster{api, t}
}

func (c cluster) start(name string) *replica {
	return c.startOn(name, must.Get(net.Listen("tcp", "127.0.0.1:0")))
}

func (c cluster) startOn(name string, listener net.Listener) *replica {
	r := serve(name, listener)
	c.t.Cleanup(r.Stop)
	c.setReady(r, true)
	return r
}

func (c cluster) setReady(r *replica, ready bool) {
	must.Get(c.Put(r.pod(ready)))
	must.Get(c.Put(r.slice(ready)))
}

func (c cluster) remove(r *replica) {
	must.Get(c.Delete(r.pod(false)))
	must.Get(c.Delete(r.slice(false)))
}

type client struct {
	*grpc.ClientConn
	t *testing.T
}

func dial(t *testing.T, r *grpcresolver.Resolver, more ...grpc.DialOption) client {
	return dialTarget(t, r.Target(), r, more...)
}

func dialTarget(t *testing.T, target string, r *grpcresolver.Resolver, more ...grpc.DialOption) client {
	more = append(more, grpc.WithResolvers(r), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	conn := must.Get(grpc.NewClient(target, more...))
	t.Cleanup(func() { conn.Close() })
	return client{conn, t}
}

// call returns the address that answered. It has no retry policy, and does not wait for readiness.
func (c client) call(options ...grpc.CallOption) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var from peer.Peer
	if _, err := grpc_health_v1.NewHealthClient(c).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, append(options, grpc.Peer(&from))...); err != nil {
		return "", err
	}
	return from.Addr.String(), nil
}

// reaches waits until a run of calls is answered by all of these replicas and no other. No call may fail.
func (c client) reaches(replicas ...*replica) {
	c.t.Helper()
	want := map[string]bool{}
	for _, r := range replicas {
		want[r.address.String()] = true
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		got := map[string]bool{}
		for range 40 {
			from, err := c.call()
			if err != nil {
				c.t.Fatalf("a call failed: %v", err)
			}
			got[from] = true
		}
		if maps.Equal(got, want) {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("calls reach %v, want %v", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
		}
	}
}

// fails waits until calls are Unavailable for this reason.
func (c client) fails(reason string) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		_, err := c.call()
		if status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), reason) {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("a call gave %v, want Unavailable with %q", err, reason)
		}
	}
}

// recovers makes one call that waits out the present failure.
func (c client) recovers() {
	c.t.Helper()
	if _, err := c.call(grpc.WaitForReady(true)); err != nil {
		c.t.Fatalf("a call that waits failed: %v", err)
	}
}

// load keeps calls in flight until the returned function is called. None may fail.
func (c client) load() (stop func()) {
	var (
		callers sync.WaitGroup
		stopped atomic.Bool
	)
	for range 4 {
		callers.Go(func() {
			for ; !stopped.Load(); time.Sleep(time.Millisecond) {
				if _, err := c.call(); err != nil {
					c.t.Errorf("a call under load failed: %v", err)
					return
				}
			}
		})
	}
	return func() {
		stopped.Store(true)
		callers.Wait()
	}
}
