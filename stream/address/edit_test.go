package address_test

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// A shape says how to make the slices of one Service.
type shape struct {
	size, pods int
	ipv6Every  int
}

// Most edits take a short cut, which looks only at the addresses that have changed. The rare ones here
// leave it and come back: another port, no ready endpoint, a hint that is missing, a slice out of order.
func TestSmallEditsGiveTheEndpointsOfTheWholeService(t *testing.T) {
	near := address.Near("here", "here")
	policies := map[string]func([]address.Endpoint) []address.Endpoint{
		"all": nil, "usable": address.Usable, "near": near,
		"own": func(all []address.Endpoint) []address.Endpoint { return near(all) },
	}
	for name, policy := range policies {
		for _, s := range []shape{{2, 2, 40}, {30, 2, 600}, {3, 3, 2}, {12, 12, 2}} {
			t.Run(fmt.Sprint(name, s), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { followSmallEdits(t, policy, s) })
			})
		}
	}
}

// hint gives an entry hints that follow from its address and its pod, so that they stay as long as it does.
func hint(e *address.Endpoint) {
	n := crc32.ChecksumIEEE(fmt.Append(nil, e.Addresses, e.Pod))
	if n%3 != 0 {
		e.ForNodes = []string{[]string{"here", "there"}[n/3%2]}
	}
	if n%11 != 0 {
		e.ForZones = []string{[]string{"here", "there"}[n/11%2]}
	}
}

func followSmallEdits(t *testing.T, policy func([]address.Endpoint) []address.Endpoint, s shape) {
	var (
		cluster memory.Collection[address.Slice]
		size    = s.size
		random  = rand.New(rand.NewPCG(9, uint64(size)))
		entries = map[string][]string{}
		truth   = map[string]address.Slice{}
	)
	randomEntry := func() string {
		family := "10.0.0."
		if random.IntN(s.ipv6Every) == 0 {
			family = "fd00::"
		}
		state := []string{"ready", "ready", "unready", "draining"}[random.IntN(4)]
		return fmt.Sprint(family, 1+random.IntN(2*size), " p", random.IntN(s.pods), " ", state)
	}
	r := eventtest.Start(t, address.Endpoints(eventtest.Of(cluster.Backend(nil)), "http", policy), stream.Options{Progress: true})
	r.UntilOK()
	for step := range 800 {
		name := fmt.Sprint("web-", random.IntN(3))
		for range []int{1, 1, 1, 2, size}[random.IntN(5)] {
			entries[name] = append(entries[name], randomEntry())
			for len(entries[name]) > size || len(entries[name]) > 0 && random.IntN(3) == 0 {
				gone := random.IntN(len(entries[name]))
				entries[name] = slices.Delete(entries[name], gone, gone+1)
			}
		}
		slice := sliceOf(entries[name]...)
		for i := range slice.Endpoints {
			hint(&slice.Endpoints[i])
		}
		switch random.IntN(40) {
		case 0:
			slice.Ports[0].Number++
		case 1:
			slices.Reverse(slice.Endpoints)
		}
		truth[name] = slice
		cursor := cluster.Put("prod", name, slice)
		time.Sleep(time.Second)
		r.Until(func(ev stream.Event[address.Endpoint]) bool { return ev.Cursor == cursor })

		endpoints, want := address.EndpointsOf(slices.Collect(maps.Values(truth)), "http"), map[string]address.Endpoint{}
		if policy != nil {
			endpoints = policy(endpoints)
		}
		for _, e := range endpoints {
			want[fmt.Sprint("prod/web/", e.Addresses[0])] = e
		}
		if !reflect.DeepEqual(r.View, want) {
			t.Fatalf("after step %d the view is %v, want %v", step, r.View, want)
		}
	}
}

func TestTheEndpointsOfAListAreInTheOrderOfTheirKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cluster memory.Collection[address.Slice]
		for _, service := range []string{"web", "web-2", "", "1st"} {
			slice := sliceOf("9.0.0.9 a ready", "9.0.0.10 b ready", "1.0.0.1 c ready")
			slice.Service = service
			cluster.Put("prod", service+"-slice", slice)
		}
		list := eventtest.Start(t, address.Endpoints(eventtest.Of(cluster.Backend(nil)), "http", nil)).UntilOK()
		byKey := func(a, b stream.Event[address.Endpoint]) int { return a.Key.Compare(b.Key) }
		if len(list) != 13 || !slices.IsSortedFunc(list[:12], byKey) {
			t.Errorf("the list is %v", list)
		}
	})
}
