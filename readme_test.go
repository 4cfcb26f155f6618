package kubestream_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

type addressPool interface {
	Set(stream.Key, []netip.Addr)
	Remove(stream.Key)
}

// The README's loop is compiled and never run, since it would read the user's kubeconfig.
var _ = func(ctx context.Context, pool addressPool) error {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{}) // or any *rest.Config
	if err != nil {
		return err
	}
	s := kubestream.ReadyPods(ctx, cfg, kube.Query{Namespace: "prod", Labels: "app=web"})
	defer s.Close()
	for ev := range s.Events() {
		switch ev.Type {
		case stream.Added, stream.Modified: // it has become ready, or has changed
			pool.Set(ev.Key, ev.Object.IPs) // pool is your own
		case stream.Deleted: // it is unready, terminating or gone
			pool.Remove(ev.Key)
		case stream.Synced: // after the first pods, and after each recovery
			log.Println("the pool is complete")
		case stream.Stale: // keep the pool; the stream reconnects
			log.Println("the view is stale:", ev.Err)
		}
	}
	return s.Err() // nil after Close; else the context's cause, or a lasting error
}

// These are the four stages of ReadyPods, put together by hand.
func Example_stages() {
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	must.Get(server.Put(webPod("web-0", "10.0.0.1")))
	ctx, cfg := context.Background(), server.Config()

	backend := kubestream.Pods(cfg, kube.Query{Namespace: "prod", Labels: "app=web"})
	attempts := source.ListWatch(backend, source.Options{}) // lists and watches
	feed := backoff.Reconnect(attempts, backoff.Options{})  // goes on after failures
	changes := dedup.ByState(feed)                          // emits only what has changed
	s := pod.Ready(changes).Start(ctx)                      // keeps the ready pods
	defer s.Close()

	fmt.Println(<-s.Events())
	fmt.Println(<-s.Events())
	// Output:
	// added prod/web-0
	// synced (listed)
}
