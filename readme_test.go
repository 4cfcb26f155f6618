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
)

type addressPool interface {
	Set(stream.Key, []netip.Addr)
	Remove(stream.Key)
}

// The README's loop is compiled and never run, since it would read the user's kubeconfig.
var _ = func(ctx context.Context, pool addressPool) error {
	cfg, _, err := kubestream.LoadConfig(kubestream.ConfigOptions{})
	if err != nil {
		return err
	}
	s := kubestream.ReadyPods(ctx, cfg, kube.Query{Namespace: "prod", Labels: "app=web"})
	defer s.Close()
	for ev := range s.Events() {
		switch ev.Type {
		case stream.Added, stream.Modified:
			pool.Set(ev.Key, ev.Object.IPs)
		case stream.Deleted:
			pool.Remove(ev.Key)
		case stream.Stale:
			log.Println("the view is stale:", ev.Err)
		}
	}
	return s.Err()
}

// These are the four stages of ReadyPods, put together by hand.
func Example_stages() {
	server := must(kubetest.NewServer(kubetest.Options{}))
	defer server.Close()
	must(server.Put(webPod("web-0", "10.0.0.1")))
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
