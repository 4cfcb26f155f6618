package derive_test

import (
	"context"
	"fmt"
	"iter"
	"log"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/stream/pod"
)

// A pod's result follows its node: when the node's zone changes, so does the result.
func ExampleMap() {
	var (
		podsInMemory  memory.Collection[pod.Summary]
		zonesInMemory memory.Collection[string]
	)
	podsInMemory.Put("prod", "web-0", pod.Summary{Node: "n1"})
	zonesInMemory.Put("", "n1", "east")

	pods := derive.From(kubestream.Pipeline(podsInMemory.Backend(nil)))
	zones := derive.From(kubestream.Pipeline(zonesInMemory.Backend(nil)))

	zoneOfPod := derive.Map(pods, func(c *derive.Context, _ stream.Key, p pod.Summary) (string, bool) {
		zone, err := zones.Get(c, stream.Key{Name: p.Node})
		return zone, err == nil
	})

	for ev, err := range zoneOfPod.Start(context.Background()).All() {
		if err != nil {
			log.Fatal(err)
		}
		if ev.Type == stream.Synced {
			zonesInMemory.Put("", "n1", "west")
			continue
		}
		fmt.Println(ev, ev.Object)
		if ev.Type == stream.Modified {
			break
		}
	}
	// Output:
	// added prod/web-0 east
	// modified prod/web-0 west
}

func ExampleGroup() {
	var podsInMemory memory.Collection[pod.Summary]
	podsInMemory.Put("prod", "web-0", pod.Summary{Node: "n1"})
	podsInMemory.Put("prod", "web-1", pod.Summary{Node: "n1"})
	podsInMemory.Put("prod", "web-2", pod.Summary{Node: "n2"})
	pods := derive.From(kubestream.Pipeline(podsInMemory.Backend(nil)))

	byNode := derive.NewIndex(pods, func(_ stream.Key, p pod.Summary) []stream.Key {
		return []stream.Key{{Name: p.Node}}
	})
	podsPerNode := derive.Group(byNode, func(_ *derive.Context, _ stream.Key, members iter.Seq2[stream.Key, pod.Summary]) (int, bool) {
		count := 0
		for range members {
			count++
		}
		return count, true
	})

	for ev, err := range podsPerNode.Start(context.Background()).All() {
		if err != nil {
			log.Fatal(err)
		}
		if ev.Type == stream.Synced {
			break
		}
		fmt.Println(ev.Key, ev.Object)
	}
	// Output:
	// n1 2
	// n2 1
}
