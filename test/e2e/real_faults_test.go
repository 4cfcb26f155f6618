package e2e_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/backoff"
	"github.com/kubestream/kubestream/dedup"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/controlplane"
	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

// letNobodyFollowPods gives the user without rights the two that a stream needs, and waits until they hold.
func (c *cluster) letNobodyFollowPods() {
	ctx, rbac, meta := c.t.Context(), rbacv1client.NewForConfigOrDie(c.Config()), metav1.ObjectMeta{Name: "follow"}
	must.Get(rbac.Roles(c.query.Namespace).Create(ctx, &rbacv1.Role{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list", "watch"}}},
	}, metav1.CreateOptions{}))
	must.Get(rbac.RoleBindings(c.query.Namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: controlplane.Nobody}},
	}, metav1.CreateOptions{}))
	r := c.follow(c.NobodyConfig(), podOptions{KeepTrying: true})
	r.changesUntil(stream.Listed)
	r.Close()
}

func TestRealStreamsThatStartWhileTheServerBootsAllSync(t *testing.T) {
	c := realCluster(t)
	c.run("a")
	c.letNobodyFollowPods()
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
