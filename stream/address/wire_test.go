package address_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/address"
	"github.com/kubestream/kubestream/test/rig/eventtest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The backend reads each slice into the memory of the one before, so nothing of that one may show.
func TestSummariesFromTheWireAreThoseOfWholeSlices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		t.Cleanup(cluster.Close)
		random, want := rand.New(rand.NewPCG(1, 2)), map[string]address.Slice{}
		for range 100 {
			for _, slice := range randomService(random) {
				slice.ObjectMeta = endpointSlice("web", fmt.Sprint("web-", len(want)), 0, 0).ObjectMeta
				for i := range slice.Endpoints {
					vary(&slice.Endpoints[i], random)
				}
				must.Get(cluster.Put(slice))
				want["prod/"+slice.Name] = address.SummarizeSlice(slice)
			}
		}
		r := eventtest.Start(t, kubestream.Pipeline(kubestream.EndpointSlices(cluster.Config(), "prod", "web")))
		r.UntilOK()
		for key := range want {
			if !reflect.DeepEqual(r.View[key], want[key]) {
				t.Fatalf("%s is %+v, want %+v", key, r.View[key], want[key])
			}
		}
	})
}

func vary(e *discoveryv1.Endpoint, random *rand.Rand) {
	switch random.IntN(6) {
	case 0:
		e.TargetRef, e.Hints = nil, nil
	case 1:
		e.TargetRef = &corev1.ObjectReference{Kind: "Node", Name: "n1"}
	case 2:
		e.TargetRef = &corev1.ObjectReference{Namespace: "other", Name: "web-0", UID: "u0"}
	case 3:
		e.NodeName, e.Zone = new("n1"), new("a")
	}
}
