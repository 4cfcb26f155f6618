package address_test

import (
	"fmt"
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

// Most edits take a short cut, which looks only at the addresses that have changed. The rare
// ones here leave it and come back: another family, another port, no ready endpoint, a slice out of order.
func TestSmallEditsGiveTheEndpointsOfTheWholeService(t *testing.T) {
	for name, policy := range map[string]func([]address.Endpoint) []address.Endpoint{"all": nil, "usable": address.Usable} {
		for _, size := range []int{2, 30} {
			t.Run(fmt.Sprint(name, size), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { followSmallEdits(t, policy, size) })
			})
		}
	}
}

func followSmallEdits(t *testing.T, policy func([]address.Endpoint) []address.Endpoint, size int) {
	var (
		cluster memory.Collection[address.Slice]
		random  = rand.New(rand.NewPCG(9, uint64(size)))
		entries = map[string][]string{}
		truth   = map[string]address.Slice{}
	)
	randomEntry := func() string {
		family := "10.0.0."
		if random.IntN(20*size) == 0 {
			family = "fd00::"
		}
		state := []string{"ready", "ready", "unready", "draining"}[random.IntN(4)]
		return fmt.Sprint(family, 1+random.IntN(2*size), " p", random.IntN(2), " ", state)
	}
	r := eventtest.Start(t, address.Endpoints(eventtest.Of(cluster.Backend(nil)), "http", policy), stream.Options{Progress: true})
	r.UntilOK()
	for step := range 1500 {
		name := fmt.Sprint("web-", random.IntN(3))
		for range []int{1, 1, 1, 2, size}[random.IntN(5)] {
			entries[name] = append(entries[name], randomEntry())
			for len(entries[name]) > size || len(entries[name]) > 0 && random.IntN(3) == 0 {
				gone := random.IntN(len(entries[name]))
				entries[name] = slices.Delete(entries[name], gone, gone+1)
			}
		}
		slice := sliceOf(entries[name]...)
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
