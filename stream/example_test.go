package stream_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

func Example() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	s := kubestream.Pipeline(replicas.Backend(nil)).Start(context.Background())
	defer s.Close()
	for ev := range s.Events() {
		fmt.Println(ev)
		switch ev.Type {
		case stream.Synced:
			replicas.Delete("prod", "web")
		case stream.Deleted:
			s.Close()
		}
	}
	fmt.Println(s.Err())
	// Output:
	// added prod/web
	// synced (listed)
	// deleted prod/web (removed)
	// <nil>
}

func ExampleStream_All() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	for ev, err := range kubestream.Pipeline(replicas.Backend(nil)).Start(context.Background()).All() {
		if err != nil || ev.Type == stream.Synced {
			break // which closes the stream
		}
		fmt.Println(ev.Key, ev.Object)
	}
	// Output: prod/web 3
}

// show prints the next n events.
func show[T any](s *stream.Stream[T], n int) {
	for range n {
		if ev := <-s.Events(); ev.Type.IsChange() {
			fmt.Println(ev, ev.Object)
		} else {
			fmt.Println(ev)
		}
	}
}

func ExampleFilter() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)
	replicas.Put("prod", "batch", 0)

	all := kubestream.Pipeline(replicas.Backend(nil))
	s := stream.Filter(all, func(n int) bool { return n > 0 }).Start(context.Background())
	defer s.Close()
	show(s, 2)
	replicas.Put("prod", "web", 0)
	show(s, 1)
	// Output:
	// added prod/web 3
	// synced (listed)
	// deleted prod/web (filtered) 3
}

func ExampleMap() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	all := kubestream.Pipeline(replicas.Backend(nil))
	s := stream.Map(all, func(n int) bool { return n > 1 }).Start(context.Background())
	defer s.Close()
	show(s, 2)
	replicas.Put("prod", "web", 2) // still true, so no event
	replicas.Put("prod", "web", 1)
	show(s, 1)
	// Output:
	// added prod/web true
	// synced (listed)
	// modified prod/web false
}

func ExampleMerge() {
	var east, west memory.Collection[int]
	east.Put("prod", "web", 3)
	west.Put("prod", "web", 5)

	both := stream.Merge(map[string]stream.Pipeline[int]{
		"east": kubestream.Pipeline(east.Backend(nil)),
		"west": kubestream.Pipeline(west.Backend(nil)),
	})
	view := map[string]int{}
	for ev := range both.Start(context.Background()).All() {
		if ev.Type == stream.Added {
			view[ev.Key.String()] = ev.Object
		}
		if ev.Health.Synced { // of the whole
			break
		}
	}
	fmt.Println(view)
	// Output: map[east:prod/web:3 west:prod/web:5]
}

func ExampleMergeEach() {
	var east memory.Collection[int]
	east.Put("prod", "web", 3)
	clusters := map[string]*memory.Collection[int]{"east": &east}

	var memberList memory.Collection[struct{}]
	memberList.Put("", "east", struct{}{})
	all := stream.MergeEach(kubestream.Pipeline(memberList.Backend(nil)), func(key stream.Key) stream.Pipeline[int] {
		return kubestream.Pipeline(clusters[key.Name].Backend(nil))
	})

	s := all.Start(context.Background())
	defer s.Close()
	show(s, 3)
	memberList.Delete("", "east")
	show(s, 2)
	// Output:
	// synced (listed)
	// added east:prod/web 3
	// synced east: (listed)
	// deleted east:prod/web (detached) 3
	// progress east: (detached)
}

func ExampleMergeEach_namespaces() {
	cluster, err := kubetest.NewServer(kubetest.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	_, _ = cluster.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "prod", Labels: map[string]string{"team": "shop"}}})
	_, _ = cluster.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web"}})
	_, _ = cluster.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "web"}})
	cfg := cluster.Config()

	namespaces := kube.HTTP[struct{}](cfg, kube.Resource{Version: "v1", Name: "namespaces"}, kube.Query{Labels: "team=shop"})
	pods := stream.MergeEach(kubestream.Pipeline(namespaces), func(key stream.Key) stream.Pipeline[pod.Summary] {
		return kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{Namespace: key.Name}))
	})

	for ev := range pods.Start(context.Background()).All() {
		fmt.Println(ev)
		if ev.Health.Synced {
			break
		}
	}
	// Output:
	// synced (listed)
	// added prod:prod/web
	// synced prod: (listed)
}

func ExampleCoalesce() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 0)

	all := kubestream.Pipeline(replicas.Backend(nil))
	s := stream.Coalesce(all, stream.CoalesceOptions{Debounce: 50 * time.Millisecond}).Start(context.Background())
	defer s.Close()
	show(s, 2)
	for n := range 1000 {
		replicas.Put("prod", "web", n+1)
	}
	for ev := range s.All() {
		if ev.Object == 1000 {
			break
		}
	}
	fmt.Println("skipped ahead:", s.Stats().Modified < 1000)
	// Output:
	// added prod/web 0
	// synced (listed)
	// skipped ahead: true
}

func ExampleBroadcast() {
	ctx, cancel := context.WithCancel(context.Background())
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	var (
		shared stream.Broadcast[int]
		group  errgroup.Group
	)
	group.Go(func() error { return shared.Run(ctx, kubestream.Pipeline(replicas.Backend(nil))) })
	early := shared.Subscribe().Start(ctx)
	defer early.Close()

	show(early, 2)
	replicas.Put("prod", "web", 4)
	show(early, 1)

	late := shared.Subscribe().Start(ctx)
	defer late.Close()
	show(late, 2)

	cancel()
	fmt.Println(group.Wait())
	// Output:
	// added prod/web 3
	// synced (listed)
	// modified prod/web 4
	// added prod/web 4
	// synced (listed)
	// context canceled
}

func ExampleHandlers() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)

	err := stream.Handlers[int]{
		Added:  func(ev stream.Event[int]) { fmt.Println(ev.Key, "has", ev.Object) },
		Synced: func(stream.Event[int]) { cancel() },
	}.Run(ctx, kubestream.Pipeline(replicas.Backend(nil)))
	fmt.Println(err)
	// Output:
	// prod/web has 3
	// context canceled
}

func ExampleObserve() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)
	replicas.Put("prod", "batch", 0)

	var monitor stream.Monitor
	all := stream.Observe(kubestream.Pipeline(replicas.Backend(nil)), &monitor)
	s := stream.Filter(all, func(n int) bool { return n > 0 }).Start(context.Background())
	defer s.Close()
	show(s, 2)
	fmt.Println(monitor.Stats().Added, "before the filter,", s.Stats().Added, "after it")
	// Output:
	// added prod/web 3
	// synced (listed)
	// 2 before the filter, 1 after it
}

// inNamespace is a stage that keeps the objects of one namespace.
func inNamespace[T any](in stream.Pipeline[T], namespace string) stream.Pipeline[T] {
	return func(ctx context.Context, out chan<- stream.Event[T]) error {
		to := stream.NewEmitter(ctx, out) // state is made inside the run
		return in.Each(ctx, func(ev stream.Event[T]) error {
			if ev.Key.Namespace != namespace {
				return to.Drop(ev)
			}
			return to.Send(ev)
		})
	}
}

func Example_ownStage() {
	var replicas memory.Collection[int]
	replicas.Put("prod", "web", 3)
	replicas.Put("test", "web", 1)

	s := sourcetest.Check(inNamespace(kubestream.Pipeline(replicas.Backend(nil)), "prod")).Start(context.Background())
	defer s.Close()
	show(s, 2)
	replicas.Put("test", "web", 2)
	replicas.Put("prod", "web", 4)
	show(s, 1)
	// Output:
	// added prod/web 3
	// synced (listed)
	// modified prod/web 4
}
