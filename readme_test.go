package kubestream_test

import (
	"context"
	"log"
	"net/netip"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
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
