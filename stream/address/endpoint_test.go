package address_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// sliceOf makes a slice of the Service web. Each endpoint is written as "IP POD STATE",
// where the pod "-" is none.
func sliceOf(endpoints ...string) address.Slice {
	s := endpointSlice("web", "", 0, 0)
	for _, text := range endpoints {
		fields := strings.Fields(text)
		ip, pod, state := fields[0], fields[1], fields[2]
		e := discoveryv1.Endpoint{Addresses: []string{ip}, Conditions: discoveryv1.EndpointConditions{
			Ready: new(state == "ready"), Serving: new(state == "ready" || state == "draining"), Terminating: new(state == "draining" || state == "stopped"),
		}}
		if pod != "-" {
			e.TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: pod, UID: types.UID("uid-" + pod)}
		}
		s.Endpoints = append(s.Endpoints, e)
	}
	return address.SummarizeSlice(s)
}

func describe(endpoints []address.Endpoint) string {
	var parts []string
	for _, e := range endpoints {
		parts = append(parts, fmt.Sprint(e.Pod.Name, e.Addresses))
	}
	return strings.ReplaceAll(strings.Join(parts, " "), ":8080", "")
}

func TestAnEndpointHasAllThatItsSliceSays(t *testing.T) {
	s := endpointSlice("web", "web-x", 0, 0)
	s.Endpoints = []discoveryv1.Endpoint{{
		Addresses:  []string{"010.0.0.2"},
		Conditions: discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: "prod", Name: "web-0", UID: "u0"},
		NodeName:   new("n1"),
		Zone:       new("a"),
		Hints:      &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: "b"}}, ForNodes: []discoveryv1.ForNode{{Name: "n2"}}},
	}, {
		Addresses: []string{"10.0.0.1"},
		TargetRef: &corev1.ObjectReference{Kind: "Node", Name: "n1"},
	}}
	want := []address.Endpoint{{
		Addresses: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:8080")}, Ready: true, Serving: true,
	}, {
		Addresses: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.2:8080")},
		Pod:       stream.Key{Namespace: "prod", Name: "web-0"}, PodUID: "u0", Node: "n1", Zone: "a",
		ForZones: []string{"b"}, ForNodes: []string{"n2"}, Serving: true, Terminating: true,
	}}
	service := []address.Slice{address.SummarizeSlice(s)}
	if got := address.EndpointsOf(service, "http"); !reflect.DeepEqual(got, want) || service[0].Service != "web" {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if got := address.EndpointsOf(service, "grpc"); len(got) != 0 {
		t.Errorf("a port that the Service lacks gives %+v", got)
	}
}

func TestUsableIsKubeProxysPolicy(t *testing.T) {
	for name, tc := range map[string]struct {
		service []address.Slice
		want    string
	}{
		"one is ready":      {[]address.Slice{sliceOf("10.0.0.1 a draining", "10.0.0.3 c unready"), sliceOf("10.0.0.2 b ready")}, "b[10.0.0.2]"},
		"none is ready":     {[]address.Slice{sliceOf("10.0.0.1 a draining", "10.0.0.2 b stopped", "10.0.0.3 c unready")}, "a[10.0.0.1]"},
		"none serves":       {[]address.Slice{sliceOf("10.0.0.2 b stopped", "10.0.0.3 c unready")}, ""},
		"in two slices":     {[]address.Slice{sliceOf("10.0.0.1 a unready"), sliceOf("10.0.0.1 a ready")}, "a[10.0.0.1]"},
		"a shared address":  {[]address.Slice{sliceOf("10.0.0.1 old draining", "10.0.0.1 new ready")}, "new[10.0.0.1]"},
		"dual stack":        {[]address.Slice{sliceOf("fd00::1 b ready", "fd00::2 a ready"), sliceOf("10.0.0.1 a ready", "10.0.0.2 b ready")}, "a[10.0.0.1 [fd00::2]] b[10.0.0.2 [fd00::1]]"},
		"one family lags":   {[]address.Slice{sliceOf("fd00::1 a ready"), sliceOf("10.0.0.1 a unready")}, "a[[fd00::1]]"},
		"no pod pairs them": {[]address.Slice{sliceOf("fd00::1 - ready"), sliceOf("10.0.0.1 - ready")}, "[10.0.0.1] [[fd00::1]]"},
	} {
		for range 2 {
			all := address.EndpointsOf(tc.service, "")
			before := describe(all)
			if got := describe(address.Usable(all)); got != tc.want || describe(all) != before {
				t.Errorf("%s: got %q, want %q", name, got, tc.want)
			}
			slices.Reverse(tc.service)
		}
	}
}

func TestAScaleToZeroKeepsTheEndpointsThatStillServe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var service memory.Collection[address.Slice]
		service.Put("prod", "x", sliceOf("10.0.0.1 a ready", "10.0.0.2 b ready"))
		r := eventtest.Start(t, address.Endpoints(eventtest.Of(service.Backend(nil)), "http", address.Usable))
		r.Expect("added prod/web/10.0.0.1:8080 +", "added prod/web/10.0.0.2:8080 +", "synced (listed)")

		service.Put("prod", "x", sliceOf("10.0.0.1 a draining", "10.0.0.2 b ready"))
		r.Expect("deleted prod/web/10.0.0.1:8080 (removed)")
		service.Put("prod", "x", sliceOf("10.0.0.1 a draining", "10.0.0.2 b draining"))
		r.Expect("modified prod/web/10.0.0.2:8080 +", "added prod/web/10.0.0.1:8080 +", "progress")
		service.Put("prod", "x", sliceOf("10.0.0.1 c ready", "10.0.0.2 b draining"))
		r.Expect("deleted prod/web/10.0.0.1:8080 (replaced) +", "deleted prod/web/10.0.0.2:8080 (removed) +", "added prod/web/10.0.0.1:8080 +", "progress")
		service.Put("prod", "y", sliceOf("10.0.0.1 c ready"))
		service.Delete("prod", "x")
		r.Quiet()
	})
}

func TestEachServiceOfEachClusterHasItsOwnEndpointsAfterRandomWrites(t *testing.T) {
	followRandomWrites(t, address.Usable)
}

func TestAPolicyMayReorderAndRepeatEndpoints(t *testing.T) {
	followRandomWrites(t, func(all []address.Endpoint) []address.Endpoint {
		twice := slices.Repeat(address.Usable(all), 2)
		slices.Reverse(twice)
		return twice
	})
}

// followRandomWrites takes a policy that keeps the endpoints that Usable does.
func followRandomWrites(t *testing.T, policy func([]address.Endpoint) []address.Endpoint) {
	synctest.Test(t, func(t *testing.T) {
		var (
			memberList memory.Collection[int]
			cluster    memory.Collection[address.Slice]
			random     = rand.New(rand.NewPCG(7, 8))
			truth      = map[string]address.Slice{}
			origins    = map[string]bool{}
		)
		in := stream.MergeEach(eventtest.Of(memberList.Backend(nil)), func(stream.Key) stream.Pipeline[address.Slice] { return eventtest.Of(cluster.Backend(nil)) })
		r := eventtest.Start(t, address.Endpoints(in, "http", policy))
		r.UntilOK()
		for range 300 {
			switch name, origin := strconv.Itoa(random.IntN(4)), strconv.Itoa(random.IntN(2)); random.IntN(10) {
			case 0:
				memberList.Delete("", origin)
				delete(origins, origin)
			case 1, 2:
				memberList.Put("", origin, 0)
				origins[origin] = true
			case 3:
				cluster.Delete("prod", name)
				delete(truth, name)
			default:
				truth[name] = randomSlice(random)
				cluster.Put("prod", name, truth[name])
			}
			time.Sleep(time.Second)
			memberList.Put("", "last", 0) // its sync marks the end of this step's events
			r.Until(func(ev stream.Event[address.Endpoint]) bool {
				return ev.Key.Origin == "last" && ev.Type == stream.Synced
			})
			memberList.Delete("", "last")
			r.Until(func(ev stream.Event[address.Endpoint]) bool {
				return ev.Key.Origin == "last" && ev.Cause == stream.Detached
			})

			if want := usableByKey(origins, truth); !reflect.DeepEqual(r.View, want) {
				t.Fatalf("the view is %v, want %v", r.View, want)
			}
		}
	})
}

func randomSlice(random *rand.Rand) address.Slice {
	family := []string{"10.0.0.", "fd00::"}[random.IntN(2)]
	var endpoints []string
	for range random.IntN(4) {
		state := []string{"ready", "unready", "draining", "draining", "stopped"}[random.IntN(5)]
		endpoints = append(endpoints, fmt.Sprint(family, 1+random.IntN(3), " p", random.IntN(3), " ", state))
	}
	s := sliceOf(endpoints...)
	s.Service = []string{"web", "db"}[random.IntN(2)]
	return s
}

func usableByKey(origins map[string]bool, all map[string]address.Slice) map[string]address.Endpoint {
	byService, want := map[string][]address.Slice{}, map[string]address.Endpoint{}
	for _, s := range all {
		byService[s.Service] = append(byService[s.Service], s)
	}
	for origin := range origins {
		for name, service := range byService {
			for _, e := range address.Usable(address.EndpointsOf(service, "http")) {
				e.Pod.Origin = origin
				want[fmt.Sprint(origin, ":prod/", name, "/", e.Addresses[0])] = e
			}
		}
	}
	return want
}
