package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/must"
	"github.com/kubestream/kubestream/test/rig/netproxy"
)

// gate makes new connections fail while it is shut, so that a test can write during a gap.
func gate(cfg *rest.Config) (shut *atomic.Bool) {
	shut = new(atomic.Bool)
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if shut.Load() {
			return nil, errors.New("the gate is shut")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return shut
}

// changesUntil returns the changes before the event with that cause, or the first change
// if there is none. A loaded server may be slow to refuse a cursor, which adds markers.
func (r *reader[T]) changesUntil(cause stream.Cause) []stream.Event[T] {
	r.t.Helper()
	var events []stream.Event[T]
	for timeout := time.After(patience); ; {
		ev, ok := r.take(timeout)
		if !ok {
			r.t.Fatalf("events: %s, and then nothing (stale: %v)", spell(events), r.stales)
		}
		if events = append(events, ev); ev.Cause == cause && (cause != 0 || ev.Type.IsChange()) {
			return changes(events)
		}
	}
}

func (c *cluster) proxied() (*netproxy.Proxy, *rest.Config) {
	proxy, cfg := must.Get(netproxy.Start(c.Addr())), c.Config()
	c.t.Cleanup(proxy.Close)
	cfg.Host = "https://" + proxy.Addr()
	return proxy, cfg
}

func TestARealKillAndRestartGiveStaleAndThenOnlyTheDifference(t *testing.T) {
	c := realCluster(t)
	c.run("again", "gone", "moved", "same")
	cfg := c.Config()
	shut := gate(cfg)
	r := c.follow(cfg)
	old := r.expect("added again, added gone, added moved, added same, synced (listed)")[0]

	shut.Store(true)
	c.KillAPIServer()
	r.expect("stale")
	c.Compact(t) // its writes stand for the rest of a cluster, and put the cursor before the new cache
	c.StartAPIServer(t)
	c.remove("again")
	c.run("again")
	c.remove("gone")
	c.move("moved")
	c.annotate("same", "no summary holds this")
	shut.Store(false)

	events := r.changesUntil(stream.Listed)
	if got, want := spell(events), "deleted again (replaced), deleted gone (missed), modified moved, added again"; got != want {
		t.Fatalf("changes: %s, want %s", got, want)
	}
	equal(t, "the UID that is deleted", events[0].UID, old.UID)
	equal(t, "the UID is new", events[3].UID != old.UID, true)
	c.run("last")
	r.expect("added last")
}

func TestARealRestoreGivesAResetAndTheRightDifference(t *testing.T) {
	c := realCluster(t)
	c.run("moved", "revived", "same")
	backup := c.Backup(t)
	cfg := c.Config()
	shut := gate(cfg)
	r := c.follow(cfg)
	r.expect("added moved, added revived, added same, synced (listed)")
	for i := range 50 { // more writes than a start of the server makes
		c.annotate("same", fmt.Sprint(i))
	}
	c.remove("revived")
	c.move("moved")
	c.run("ghost")
	r.expect("deleted revived (filtered), modified moved, added ghost")

	shut.Store(true)
	c.Restore(t, backup)
	shut.Store(false)
	events := r.expect("stale, deleted ghost (missed), modified moved, added revived, synced (reset)")
	equal(t, "the address", fmt.Sprint(events[2].Object.IPs), "[10.0.0.1]")
	c.run("last")
	r.expect("added last")
}

func TestARealCompactionLeadsToARelist(t *testing.T) {
	c := realCluster(t)
	ctx := t.Context()
	must.Get(c.configMaps.Create(ctx, configMap("same", "1"), metav1.CreateOptions{}))
	must.Get(c.configMaps.Create(ctx, configMap("gone", "1"), metav1.CreateOptions{}))
	proxy, cfg := c.proxied()
	shut := gate(cfg)
	r := read(t, kubestream.Watch[settings](ctx, cfg, configMapResource, c.query))
	r.expect("added gone, added same, synced (listed)")

	shut.Store(true)
	proxy.Disconnect()
	r.expect("stale")
	must.OK(t, c.configMaps.Delete(ctx, "gone", metav1.DeleteOptions{}))
	c.Compact(t)
	shut.Store(false)
	equal(t, "changes", spell(r.changesUntil(stream.Listed)), "deleted gone (missed)")
}

func TestARealConnectionThatIsBlackHoledIsReplaced(t *testing.T) {
	for _, protocol := range []string{"h2", "http/1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			c := realCluster(t)
			c.run("a")
			proxy, cfg := c.proxied()
			cfg.NextProtos = []string{protocol}
			r := c.follow(cfg, podOptions{StallTimeout: 5 * time.Second})
			equal(t, "changes", spell(r.changesUntil(stream.Listed)), "added a")

			proxy.BlackHole()
			c.run("b")
			errorMentions(t, r.expect("stale")[0].Err, "has been silent")
			equal(t, "changes", spell(r.changesUntil(0)), "added b")
		})
	}
}
