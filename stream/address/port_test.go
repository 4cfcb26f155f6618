package address_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

func sliceWith(ip string, ports ...pod.Port) address.Slice {
	s := sliceOf(ip + " - ready")
	s.Ports = ports
	return s
}

func endBeforeAnyEvent[T any](t *testing.T, p stream.Pipeline[T]) error {
	return p.Each(t.Context(), func(ev stream.Event[T]) error { return fmt.Errorf("there is the event %v", ev) })
}

// The Service has the port 80, and the target port 8080.
func TestAPortThatNothingHasIsAnErrorThatListsThePorts(t *testing.T) {
	var (
		service memory.Collection[address.Slice]
		pods    memory.Collection[pod.Summary]
	)
	service.Put("prod", "web-1", sliceOf("10.0.0.1 a ready"))
	pods.Put("prod", "a", at("10.0.0.1"))
	expect := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, port := range []string{"80", "htp", "http/UDP"} {
		want := fmt.Sprintf(`the Service "web" has no port %q; its target ports are 8080 ("http")`, port)
		expect(endBeforeAnyEvent(t, address.OfSlices(eventtest.Of(service.Backend(nil)), port)), want)
		expect(endBeforeAnyEvent(t, address.Endpoints(eventtest.Of(service.Backend(nil)), port, nil)), want)
		expect(address.CheckPort([]address.Slice{sliceOf("10.0.0.1 a ready")}, port), want)
	}
	const want = `the pod "prod/a" has no port "htp"; its named ports are 80 ("http")`
	expect(endBeforeAnyEvent(t, address.OfPods(ready(&pods), "htp")), want)
	expect(endBeforeAnyEvent(t, address.OfEachPod(ready(&pods), "htp")), want)

	unnamed := at("10.0.0.1")
	unnamed.Ports = nil
	pods.Put("prod", "a", unnamed)
	expect(endBeforeAnyEvent(t, address.OfPods(ready(&pods), "http")), `has no port "http"; it has no named ports`)
}

func TestAServiceIsSkippedForAsLongAsItLacksThePort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var service memory.Collection[address.Slice]
		service.Put("prod", "x", address.Slice{Service: "web"}) // as the controller writes it while there is no pod
		r := eventtest.Start(t, address.OfSlices(eventtest.Of(service.Backend(nil)), "grpc"))
		r.Expect("synced (listed)")

		service.Put("prod", "x", sliceOf("10.0.0.1 a ready"))
		if err := r.Expect("skipped prod/web/grpc")[0].Err; !strings.Contains(err.Error(), `8080 ("http")`) {
			t.Errorf("got %v", err)
		}
		service.Put("prod", "x", sliceOf("10.0.0.1 a ready", "10.0.0.2 b ready"))
		r.Quiet()
		service.Put("prod", "y", sliceWith("10.0.0.3", pod.Port{Name: "grpc", Number: 9000}))
		r.Expect("added 10.0.0.3:9000 +", "unskipped prod/web/grpc +", "progress")
		service.Delete("prod", "y")
		r.Expect("deleted 10.0.0.3:9000 (removed) +", "skipped prod/web/grpc +", "progress")
		service.Delete("prod", "x")
		r.Expect("unskipped prod/web/grpc")
	})
}

func TestAPodWithoutThePortIsSkippedAndTheOthersAreServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		old := at("10.0.0.1")
		old.Ports = nil
		pods.Put("prod", "old", old)
		pods.Put("prod", "new", at("10.0.0.2", "fd00::2"))
		set, each := eventtest.Start(t, address.OfPods(ready(&pods), "http")), eventtest.Start(t, address.OfEachPod(ready(&pods), "http"))
		set.Expect("added 10.0.0.2:80 +", "added [fd00::2]:80 +", "skipped prod/old/http +", "synced (listed)")
		each.UntilOK()
		if fmt.Sprint(each.View) != "map[prod/new:[10.0.0.2:80 [fd00::2]:80] prod/old:[]]" {
			t.Errorf("got %v", each.View)
		}
		pods.Delete("prod", "old")
		set.Expect("unskipped prod/old/http")
		each.Expect("deleted prod/old (removed) +", "unskipped prod/old/http +", "progress")
	})
}

// A Service has two ports with named targets, and each pod has only one of them. The controller then writes a slice for each port.
func TestTheEmptyPortIsJudgedByTheWholeService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		grpc, metrics := sliceWith("192.0.2.1", pod.Port{Name: "grpc", Number: 9000}), sliceWith("192.0.2.2", pod.Port{Name: "metrics", Number: 9100})
		if got := describe(address.EndpointsOf([]address.Slice{grpc, metrics}, "")); got != "" {
			t.Errorf("got %s, although the Service has two ports", got)
		}
		if err := address.CheckPort([]address.Slice{grpc, metrics}, ""); err == nil || !strings.Contains(err.Error(), `9000 ("grpc"), 9100 ("metrics")`) {
			t.Errorf("the error is %v", err)
		}
		if got := describe(address.EndpointsOf([]address.Slice{grpc, metrics}, "0")); got != "[192.0.2.1:0] [192.0.2.2:0]" {
			t.Errorf("without a port, got %s", got)
		}

		var service memory.Collection[address.Slice]
		r := eventtest.Start(t, address.OfSlices(eventtest.Of(service.Backend(nil)), ""), stream.Options{Progress: true})
		r.UntilOK()
		expect := func(cursor, want string) {
			t.Helper()
			r.Until(func(ev stream.Event[netip.AddrPort]) bool { return ev.Cursor == cursor && !ev.Continues })
			if got := fmt.Sprint(slices.Sorted(maps.Keys(r.View))); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		expect(service.Put("prod", "a", grpc), "[192.0.2.1:9000]")
		expect(service.Put("prod", "b", metrics), "[]")
		expect(service.Put("prod", "b", sliceWith("192.0.2.2", pod.Port{Name: "grpc", Number: 9001})), "[192.0.2.1:9000 192.0.2.2:9001]")
		expect(service.Put("prod", "b", sliceWith("192.0.2.2")), "[192.0.2.1:9000]")
	})
}

func TestPodsNeedAPortToBeChosen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		pods.Put("", "a", at("10.0.0.1"))
		err := eventtest.Start(t, address.OfPods(ready(&pods), "")).End()
		if err == nil || !strings.Contains(err.Error(), `pass "0"`) || !strings.Contains(err.Error(), `80 ("http")`) {
			t.Errorf("the error is %v", err)
		}
	})
}
