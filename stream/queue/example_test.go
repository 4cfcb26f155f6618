package queue_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/queue"
	"github.com/kubestream/kubestream/stream/store"
)

type Set struct{ Replicas int }

type Pod struct{ Owner string }

// A set is handled when it changes, and when one of its pods does.
func Example() {
	var setServer memory.Collection[Set]
	var podServer memory.Collection[Pod]
	setServer.Put("prod", "web", Set{Replicas: 2})
	setEvents := kubestream.Pipeline(setServer.Backend(nil))
	podEvents := kubestream.Pipeline(podServer.Backend(nil))
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)

	var sets store.Store[Set]
	var pods store.Store[Pod]
	q := queue.New("sets", func(_ context.Context, key stream.Key) error {
		set, _ := sets.Snapshot().Get(key) // the zero Set if it has gone
		for n := range set.Replicas {
			pod := key.WithName(fmt.Sprint(key.Name, "-", n))
			if _, ok := pods.Snapshot().Get(pod); !ok {
				fmt.Println("create", pod)
				podServer.Put(pod.Namespace, pod.Name, Pod{Owner: key.Name})
				return nil // the new pod runs its owner again
			}
		}
		stop(errors.New("all pods exist"))
		return nil
	})
	err := q.Run(ctx,
		queue.Keys(sets.Track(setEvents)),
		queue.KeysOf(pods.Track(podEvents), func(key stream.Key, p Pod) []stream.Key {
			return []stream.Key{key.WithName(p.Owner)}
		}),
	)
	fmt.Println(err)
	// Output:
	// create prod/web-0
	// create prod/web-1
	// all pods exist
}
