package address_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func at(ips ...string) pod.Summary {
	s := pod.Summary{Ready: true, Ports: []pod.Port{{Name: "http", Number: 80}}}
	for _, ip := range ips {
		s.IPs = append(s.IPs, netip.MustParseAddr(ip))
	}
	return s
}

func ready(pods *memory.Collection[pod.Summary]) stream.Pipeline[pod.Summary] {
	return pod.Ready(eventtest.Of(pods.Backend(nil)))
}

func TestASharedAddressStaysWhileAnyReadyPodHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		pods.Put("", "a", at("10.0.0.1"))
		pods.Put("", "b", at("10.0.0.1"))
		r := eventtest.Start(t, address.OfPods(ready(&pods), "http"))
		r.Expect("added 10.0.0.1:80 +", "synced (listed)")
		pods.Put("", "c", at("10.0.0.1"))
		pods.Delete("", "a")
		pods.Put("", "b", pod.Summary{})
		r.Quiet()
		cursor := pods.Put("", "c", pod.Summary{})
		if got := r.Expect("deleted 10.0.0.1:80 (filtered)")[0]; got.Cursor != cursor || got.Object.String() != "10.0.0.1:80" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAPodThatChangesItsAddressesIsOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		r := eventtest.Start(t, address.OfPods(ready(&pods), "443"))
		r.Expect("synced (listed)")
		pods.Put("", "a", at("fd00::1", "10.0.0.2"))
		r.Expect("added 10.0.0.2:443 +", "added [fd00::1]:443 +", "progress")
		pods.Put("", "a", at("fd00::1", "10.0.0.1"))
		r.Expect("deleted 10.0.0.2:443 (removed) +", "added 10.0.0.1:443 +", "progress")
	})
}

func TestAnAddressThatPassesToAnotherPodInAGapCausesNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		pods.Put("", "a", at("10.0.0.1"))
		r := eventtest.Start(t, address.OfPods(ready(&pods), "0"))
		r.Expect("added 10.0.0.1:0 +", "synced (listed)")
		pods.Fail(errors.New("connection refused"))
		pods.Delete("", "a")
		pods.Put("", "b", at("10.0.0.1"))
		pods.Compact()
		pods.Fail(nil)
		r.Expect("stale", "synced (listed)")
	})
}

func TestTheSetSpansTheInputsOfAMerge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var east, west memory.Collection[pod.Summary]
		east.Put("", "a", at("10.0.0.1"))
		west.Put("", "a", at("10.0.0.1"))
		r := eventtest.Start(t, address.OfPods(stream.Merge(map[string]stream.Pipeline[pod.Summary]{"east": ready(&east), "west": ready(&west)}), "http"))
		r.UntilOK()
		east.Delete("", "a")
		r.Quiet()
		cursor := west.Delete("", "a")
		if got := r.Expect("deleted 10.0.0.1:80 (removed) +", "progress west:"); got[1].Cursor != cursor || !got[1].Health.OK() {
			t.Errorf("got %+v", got)
		}
	})
}

func TestTheSetIsTheUnionAfterRandomWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		r := eventtest.Start(t, address.OfPods(ready(&pods), "http"), stream.Options{Progress: true})
		r.UntilOK()
		random, truth := rand.New(rand.NewPCG(3, 4)), map[string]pod.Summary{}
		for range 500 {
			name, s := strconv.Itoa(random.IntN(6)), at(fmt.Sprint("10.0.0.", random.IntN(4)), fmt.Sprint("fd00::", 1+random.IntN(4)))
			s.Ready = random.IntN(3) > 0
			truth[name] = s
			cursor := pods.Put("", name, s)
			r.Until(func(ev stream.Event[netip.AddrPort]) bool { return ev.Cursor == cursor })

			want := map[string]netip.AddrPort{}
			for _, s := range truth {
				for _, target := range s.AddrPorts("http") {
					if s.Ready {
						want[target.String()] = target
					}
				}
			}
			if !maps.Equal(r.View, want) {
				t.Fatalf("at %s the set is %v, want %v", cursor, r.View, want)
			}
		}
	})
}

func TestAPortThatNoPodCanHaveIsRefused(t *testing.T) {
	for _, port := range []string{"-1", "65536", "99999999999999999999", "HTTP", "dns/QUIC"} {
		err := eventtest.Start(t, address.OfPods(ready(new(memory.Collection[pod.Summary])), port)).End()
		if err == nil || !strings.Contains(err.Error(), port) {
			t.Errorf("the port %s gives the error %v", port, err)
		}
	}
}

func TestOfSlicesChoosesThePort(t *testing.T) {
	two := []pod.Port{{Name: "http", Number: 8080}, {Name: "dns", Number: 53}}
	for name, tc := range map[string]struct {
		ports      []pod.Port
		port, want string
	}{
		"by name":                 {two, "dns", "[10.0.0.1:53]"},
		"by number":               {two, "8080", "[10.0.0.1:8080]"},
		"with its protocol":       {two, "53/tcp", "[10.0.0.1:53]"},
		"no port is wanted":       {two, "0", "[10.0.0.1:0]"},
		"a headless Service":      {nil, "7000", "[10.0.0.1:7000]"},
		"none is wanted or there": {nil, "0", "[10.0.0.1:0]"},
		"the only one":            {two[:1], "", "[10.0.0.1:8080]"},
		"the only, unnamed":       {[]pod.Port{{Number: 8080}}, "", "[10.0.0.1:8080]"},
		"a name of digits":        {[]pod.Port{{Name: "80", Number: 8080}}, "", "[10.0.0.1:8080]"},
	} {
		t.Run(name, func(t *testing.T) {
			var endpoints memory.Collection[address.Slice]
			endpoints.Put("", "web", address.Slice{Endpoints: sliceOf("10.0.0.1 a ready").Endpoints, Ports: tc.ports})
			r := eventtest.Start(t, address.OfSlices(eventtest.Of(endpoints.Backend(nil)), tc.port))
			r.UntilOK()
			if got := fmt.Sprint(slices.Collect(maps.Keys(r.View))); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestASliceHasItsReadyAddressesInOrder(t *testing.T) {
	got := address.SummarizeSlice(&discoveryv1.EndpointSlice{
		Endpoints: []discoveryv1.Endpoint{
			{Addresses: []string{"10.0.0.3", "10.0.0.9"}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}},
			{Addresses: []string{"10.0.0.2"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true)}},
			{Addresses: []string{"010.0.0.01"}},
			{Addresses: []string{"db.example.com"}},
			{},
		},
		Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}, {Name: new("all")}},
	})
	if want := "[10.0.0.1:0] [10.0.0.3:0] [{ 80 }]"; fmt.Sprint(describe(address.Usable(got.Endpoints)), " ", got.Ports) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

// endpointSlice has the addresses 10.0.0.from up to, but without, 10.0.0.to.
func endpointSlice(service, name string, from, to int) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "prod", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	for i := from; i < to; i++ {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.0.0.", i)}})
	}
	return s
}

func TestAServiceIsTheUnionOfItsSlicesAndThenEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, err := kubetest.NewServer(kubetest.Options{InMemory: true})
		must := func(_ string, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		must("", err)
		t.Cleanup(cluster.Close)
		must(cluster.Put(endpointSlice("web", "a", 0, 100)))
		must(cluster.Put(endpointSlice("web", "b", 100, 200)))
		must(cluster.Put(endpointSlice("web", "c", 199, 250)))
		must(cluster.Put(endpointSlice("other", "d", 250, 255)))

		r := eventtest.Start(t, address.OfSlices(kubestream.Pipeline(kubestream.EndpointSlices(cluster.Config(), "prod", "web")), "http"))
		if got := r.UntilOK(); len(got) != 251 || len(r.View) != 250 {
			t.Fatalf("%d events gave %d addresses", len(got), len(r.View))
		}
		must(cluster.Put(endpointSlice("web", "b", 100, 199))) // c has it too
		r.Quiet()
		must(cluster.Put(endpointSlice("web", "c", 200, 250)))
		r.Expect("deleted 10.0.0.199:8080 (removed)")

		must(cluster.Delete(endpointSlice("web", "a", 0, 0)))
		must(cluster.Delete(endpointSlice("web", "b", 0, 0)))
		must(cluster.Put(endpointSlice("web", "c", 0, 0)))
		r.Until(func(ev stream.Event[netip.AddrPort]) bool { return len(r.View) == 0 && ev.Health.OK() })
		r.Quiet()
	})
}
