package e2e_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

func TestRealStreamsThatStartWhileTheServerBootsAllSync(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	c.LetNobodyFollow(t, c.query.Namespace)
	c.KillAPIServer()

	// They retry ten times a second, so that they cannot miss the moment before the roles have loaded.
	eager := backoff.Options{Lost: backoff.Policy{Initial: 100 * time.Millisecond, Max: 100 * time.Millisecond}}
	var readers []*reader[pod.Summary]
	for range 20 {
		feed := backoff.Reconnect(source.ListWatch(kubestream.Pods(c.NobodyConfig(), c.query), source.Options{}), eager)
		readers = append(readers, read(t, dedup.ByState(feed).Start(t.Context())))
	}
	c.StartAPIServer(t)
	refused := 0
	for _, r := range readers {
		equal(t, "changes", spell(r.changesUntil(stream.Listed)), "added a")
		for _, reason := range r.stales {
			if apierrors.IsForbidden(reason) {
				refused++
			}
		}
	}
	t.Logf("%d streams reported a 403 from the booting server", refused)
}

func TestARealServerIsFollowedWithAnExecPlugin(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	cfg := c.Config()
	token := cfg.BearerToken
	cfg.BearerToken = "revoked"
	p := usePlugin(t, cfg)
	equal(t, "IsUnauthorized", apierrors.IsUnauthorized(c.follow(cfg).failure()), true)

	p.set("token", token) // client-go still has the revoked one
	r := c.follow(cfg)
	equal(t, "changes", spell(r.changesUntil(stream.Listed)), "added a")
	c.run("b")
	r.expect("added b")
}

func TestARealReplicaThatLosesEtcdIsFoundAndLeft(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	toEtcd := must.Get(netproxy.Start(c.EtcdAddr()))
	defer toEtcd.Close()
	replica := c.StartPeerVia(t, toEtcd.Addr())

	// A load balancer that sends connections to the replica until it has been cut off.
	var cutOff atomic.Bool
	cfg := replica.Config()
	cfg.CAData = append(cfg.CAData, c.Config().CAData...)
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if cutOff.Load() {
			address = c.Addr()
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	r := c.follow(cfg, podOptions{StallTimeout: 6 * time.Second})
	equal(t, "changes", spell(r.changesUntil(stream.Listed)), "added a")

	toEtcd.Close()
	cutOff.Store(true)
	c.run("b")
	r.expect("stale")
	equal(t, "changes", spell(r.changesUntil(0)), "added b")
	t.Logf("the reasons for Stale were %v", r.stales)
}

func TestTheRealVersionCheckWorksWithAndWithoutNamespaces(t *testing.T) {
	c := realCluster(t)
	for _, resource := range []string{"pods", "nodes", "namespaces"} {
		backend := kube.HTTP[struct{}](c.Config(), kube.Resource{Version: "v1", Name: resource}, kube.Query{})
		var run source.Run
		page := must.Get(backend.List(t.Context(), source.ListRequest{Run: &run}, func(source.Item[struct{}]) error { return nil }))
		head, err := run.Abilities().Head(t.Context(), page.Cursor)
		lags, lagsErr := run.Abilities().Lags(t.Context(), head)
		provedAt, proofErr := run.Abilities().Prove(t.Context(), page.Cursor, time.Now())
		run.End()
		if order, unordered := kube.CompareCursors(head, page.Cursor); errors.Join(err, unordered, lagsErr, proofErr) != nil || order < 0 || lags || provedAt.IsZero() {
			t.Errorf("%s: got %+v after %s, and %v", resource, head, page.Cursor, errors.Join(err, unordered, lagsErr, proofErr))
		}
	}
}
