package grpcresolver_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/contrib/grpcresolver"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

var webPods = kube.Query{Namespace: "prod", Labels: "app=web"}

// settings are the options that both kinds of resolver are tested with.
type settings struct {
	logger       *zap.Logger
	stallTimeout time.Duration
}

func optionsFor[T any](all []settings) (options []kubestream.Options[T]) {
	for _, s := range all {
		options = append(options, kubestream.Options[T]{Logger: s.logger, StallTimeout: s.stallTimeout})
	}
	return options
}

type resolve func(cfg *rest.Config, port string, more ...settings) *grpcresolver.Resolver

func byService(cfg *rest.Config, port string, more ...settings) *grpcresolver.Resolver {
	return grpcresolver.Service(cfg, "prod", "web", port, optionsFor[address.Slice](more)...)
}

func byPods(cfg *rest.Config, port string, more ...settings) *grpcresolver.Resolver {
	return grpcresolver.Pods(cfg, webPods, port, optionsFor[pod.Summary](more)...)
}

func forServiceAndPods(t *testing.T, test func(*testing.T, cluster, resolve)) {
	t.Parallel()
	for name, web := range map[string]resolve{"Service": byService, "Pods": byPods} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newCluster(t), web)
		})
	}
}

func TestCallsAreSpreadEvenlyOverTheReadyReplicas(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		replicas := []*replica{k.start("a"), k.start("b"), k.start("c")}
		k.setReady(k.start("unready"), false)
		c := dial(t, web(k.Config(), "grpc"))
		c.reaches(replicas...)

		answers := map[string]int{}
		for range 90 {
			answers[must.Get(c.call())]++
		}
		for _, r := range replicas {
			if n := answers[r.address.String()]; n != 30 {
				t.Errorf("%s answered %d of 90 calls, want 30", r.name, n)
			}
		}
	})
}

func TestAPortMayBeANumber(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		replicas := []*replica{k.start("a")}
		port := strconv.Itoa(int(replicas[0].address.Port()))
		if second, err := net.Listen("tcp", "127.0.0.2:"+port); err == nil { // macOS has one loopback address
			replicas = append(replicas, k.startOn("b", second))
		}
		dial(t, web(k.Config(), port)).reaches(replicas...)
	})
}

func TestNoCallFailsInARollingUpdate(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		replicas := []*replica{k.start("old-0"), k.start("old-1"), k.start("old-2")}
		c := dial(t, web(k.Config(), "grpc"))
		c.reaches(replicas...)
		defer c.load()()

		for i := range 3 {
			old := replicas[0]
			replicas = append(replicas[1:], k.start(fmt.Sprint("new-", i)))
			k.setReady(old, false)
			if i > 0 { // the first stops at once, as a pod with no preStop delay does
				c.reaches(replicas...)
			}
			old.GracefulStop()
			k.remove(old)
			c.reaches(replicas...)
		}
	})
}

func TestNoCallFailsInAnOutageOfTheAPIServer(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		a, b := k.start("a"), k.start("b")
		core, logs := observer.New(zap.WarnLevel)
		c := dial(t, web(k.Config(), "grpc", settings{logger: zap.New(core)}))
		c.reaches(a, b)
		defer c.load()()

		k.Down()
		for deadline := time.Now().Add(patience); logs.Len() == 0; time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the outage was never logged")
			}
		}
		// Every replica is replaced meanwhile, so the relist swaps the whole set.
		k.remove(a)
		k.remove(b)
		fresh := k.start("fresh")
		c.reaches(a, b)

		k.Expire()
		if err := k.Up(); err != nil {
			t.Fatal(err)
		}
		c.reaches(fresh)
	})
}

func TestAtZeroCallsFailWithTheReasonThoughTheOldServerStillAnswers(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		a := k.start("a")
		c := dial(t, web(k.Config(), "grpc"))
		c.reaches(a)

		k.setReady(a, false)
		c.fails("no ready")

		b := k.start("b")
		k.setReady(a, true)
		c.recovers()
		c.reaches(a, b)
	})
}

func TestAnOutageAtZeroIsPassedOn(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		a := k.start("a")
		c := dial(t, web(k.Config(), "grpc"))
		c.reaches(a)
		k.remove(a)
		c.fails("no ready")

		k.Inject(kubetest.Fault{Code: 403})
		k.Disconnect()
		c.fails("forbidden")
	})
}

func TestMissingRightsArePassedOnUntilTheyAreGranted(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		a := k.start("a")
		grant := k.Inject(kubetest.Fault{Code: 403})
		c := dial(t, web(k.Config(), "grpc"))
		c.fails("forbidden")

		grant()
		c.recovers()
		c.reaches(a)
	})
}

func TestAnUnknownPortIsTheReasonAndThePortsAreListed(t *testing.T) {
	forServiceAndPods(t, func(t *testing.T, k cluster, web resolve) {
		early := dial(t, web(k.Config(), "gprc"))
		early.fails("no ready")
		k.start("a")
		for _, c := range []client{early, dial(t, web(k.Config(), "gprc"))} {
			c.fails(`has no port "gprc"`)
			c.fails(`("grpc")`)
		}
	})
}

func TestCallsNeverGoToTheOtherPortOfAService(t *testing.T) {
	k := newCluster(t)
	k.start("a")
	metrics := k.start("b").slice(true)
	metrics.Ports[0].Name = new("metrics")
	must.Get(k.Put(metrics))
	dial(t, byService(k.Config(), "")).fails("name one")
	dial(t, byPods(k.Config(), "")).fails("name one")
}

func TestOnlyAServiceWithOnePortNeedsNoneNamed(t *testing.T) {
	k := newCluster(t)
	a := k.start("a")
	c := dial(t, byService(k.Config(), ""))
	c.reaches(a)

	slice := a.slice(true)
	slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new("metrics"), Port: slice.Ports[0].Port})
	must.Get(k.Put(slice))
	c.fails("name one")
}

func TestMistakesAreTheErrorOfACall(t *testing.T) {
	k := newCluster(t)
	cfg := k.Config()
	for reason, r := range map[string]*grpcresolver.Resolver{
		`"" is not the name of a namespace`:      grpcresolver.Service(cfg, "", "web", "grpc"),
		`"web,a=b" is not the name of a Service`: grpcresolver.Service(cfg, "prod", "web,a=b", "grpc"),
		`the port 70000 is not from`:             byService(cfg, "70000"),
		`the port ":80" is neither`:              byPods(cfg, ":80"),
		`the label selector "a b" is not valid`:  grpcresolver.Pods(cfg, kube.Query{Labels: "a b"}, "grpc"),
		"names no server":                        byPods(nil, "grpc"),
		"the stall timeout is 1ms":               byPods(cfg, "grpc", settings{stallTimeout: time.Millisecond}),
		"the host is empty":                      grpcresolver.New("", address.OfSlices(kubestream.Pipeline(kubestream.EndpointSlices(cfg, "prod", "web")), "")),
		"with Service, Pods or New":              {},
	} {
		dial(t, r).fails(reason)
	}
	dialTarget(t, "kubestream:///db.prod.svc", byService(cfg, "grpc")).fails(`its resolver is for "kubestream:///web.prod.svc"`)
	if requests := k.Requests(); len(requests) > 0 {
		t.Errorf("the API server got %v", requests)
	}
}

func TestClientsThatShareAResolverEndApart(t *testing.T) {
	k := newCluster(t)
	a := k.start("a")
	web := byService(k.Config(), "grpc")
	first, second := dial(t, web), dial(t, web)
	first.reaches(a)
	second.reaches(a)

	first.Close()
	second.reaches(a, k.start("b"))
}

func TestAFailedPipelineIsRunAgainAndItsAddressesStayMeanwhile(t *testing.T) {
	t.Parallel()
	k := newCluster(t)
	a := k.start("a")
	slices := address.OfSlices(kubestream.Pipeline(kubestream.EndpointSlices(k.Config(), "prod", "web")), "grpc")
	firstRun, fail := context.WithCancel(t.Context())
	defer fail()
	var runs atomic.Int32
	c := dial(t, grpcresolver.New("web", func(ctx context.Context, out chan<- stream.Event[netip.AddrPort]) error {
		if runs.Add(1) > 1 {
			return slices(ctx, out)
		}
		return errors.Join(errors.New("broken"), slices(firstRun, out))
	}))
	c.reaches(a)
	defer c.load()()

	fail()
	for runs.Load() < 2 {
		c.reaches(a)
	}
	c.reaches(a, k.start("b"))
}
