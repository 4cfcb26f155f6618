package e2e_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// countDials returns the number of connections that were ever made under cfg.
func countDials(cfg *rest.Config) *atomic.Int64 {
	var dials atomic.Int64
	dial := cfg.Dial
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return dial(ctx, network, address)
	}
	return &dials
}

// followMany starts the streams all at once, each with a copy of the config, and waits for them to sync.
func (s *simulation) followMany(n int) (readers []*reader[pod.Summary]) {
	for i := range n {
		q := kube.Query{Namespace: "default", Name: fmt.Sprint("p", i)}
		readers = append(readers, read(s.t, kubestream.ReadyPods(s.t.Context(), rest.CopyConfig(s.cfg), q)))
	}
	for _, r := range readers {
		r.expect("synced (listed)")
	}
	return readers
}

func TestStreamsShareConnectionsUntilTheLastIsClosed(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		open, dials := countConnections(s.cfg), countDials(s.cfg)
		readers := s.followMany(100)
		equal(t, "dials", dials.Load(), 2)

		for _, r := range readers[1:] {
			r.Close()
		}
		s.put("p0")
		readers[0].expectWithin(0, "added p0")
		readers[0].Close()
		equal(t, "open connections", open.Load(), 0)
	})
}

func TestStreamsWithOtherSettingsShareNothing(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		open := countConnections(s.cfg)
		variants := []func(*rest.Config){
			func(*rest.Config) {},
			func(cfg *rest.Config) { cfg.BearerToken = "other" },
			func(cfg *rest.Config) { cfg.Username = "other" },
			func(cfg *rest.Config) { cfg.Impersonate.UserName = "other" },
			func(cfg *rest.Config) { cfg.Impersonate.Extra = map[string][]string{"scope": {"x"}} },
			func(cfg *rest.Config) { cfg.ServerName = "localhost" },
			func(cfg *rest.Config) { cfg.CAData, cfg.Insecure = nil, true },
			func(cfg *rest.Config) { cfg.Proxy = http.ProxyURL(nil) },
			func(cfg *rest.Config) { countDials(cfg) },
			func(cfg *rest.Config) { countDials(cfg) }, // the same code as the one before, but another closure
		}
		for _, vary := range variants {
			cfg := rest.CopyConfig(s.cfg)
			vary(cfg)
			for range 2 {
				read(t, kubestream.ReadyPods(t.Context(), cfg, kube.Query{})).expect("synced (listed)")
			}
		}
		equal(t, "open connections", int(open.Load()), len(variants))
	})
}

func TestAStalledReaderHarmsNoOtherStream(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		stalled := kubestream.ReadyPods(t.Context(), s.cfg, kube.Query{})
		defer stalled.Close()
		r := s.followMany(1)[0]
		for i := range 600 { // more than the stages and the stream's window hold
			p := readyPod(fmt.Sprint("flood", i), "10.0.0.1")
			p.Annotations = map[string]string{"padding": strings.Repeat("x", 16<<10)}
			must.Get(s.Put(p))
			time.Sleep(time.Millisecond)
		}
		s.put("p0")
		r.expectWithin(0, "added p0")
	})
}

func TestAStreamThatKeepsFailingHarmsNoOther(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		open := countConnections(s.cfg)
		readers := s.followMany(10)
		s.Inject(kubetest.Fault{Code: http.StatusForbidden, Namespace: "secret"})
		for range 10 {
			failing := kubestream.ReadyPods(t.Context(), s.cfg, kube.Query{Namespace: "secret"}, podOptions{KeepTrying: true})
			defer failing.Close()
		}
		readers[0].quietFor(time.Hour)
		for _, r := range readers {
			equal(t, "Stale events", r.Stats().Stale, 0)
		}
		if open.Load() > 10 {
			t.Errorf("%d connections are open", open.Load())
		}
	})
}

func TestAllStreamsLeaveADeadConnectionTogether(t *testing.T) {
	for name, kill := range map[string]func(*simulation){
		"black hole": func(s *simulation) { s.BlackHole() },
		"stall":      func(s *simulation) { s.Inject(kubetest.Fault{Effect: kubetest.Stall, Scope: kubetest.OpenConnections}) },
		"lost store": func(s *simulation) {
			s.Inject(kubetest.Fault{Effect: kubetest.LoseStore, Scope: kubetest.OpenConnections})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
				open := countConnections(s.cfg)
				readers := s.followMany(20)
				kill(s)
				start := time.Now()
				for i := range readers {
					s.put(fmt.Sprint("p", i))
				}
				for i, r := range readers {
					equal(t, "changes", spell(r.changesUntil(0)), fmt.Sprint("added p", i))
				}
				equal(t, "within 150 s", time.Since(start) <= 150*time.Second, true)
				time.Sleep(time.Second) // an old watch is closed just after its successor has brought the change
				equal(t, "open connections", open.Load(), 1)
			})
		})
	}
}

// plainWrapper hides every optional interface of its backend.
type plainWrapper struct{ source.Backend[pod.Summary] }

func TestAWrappedBackendStillLeavesADeadConnectionAndClosesItsOwn(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		open := countConnections(s.cfg)
		r := read(t, kubestream.Pipeline[pod.Summary](plainWrapper{kubestream.Pods(s.cfg, kube.Query{})}).Start(t.Context()))
		r.expect("synced (listed)")
		s.Inject(kubetest.Fault{Effect: kubetest.Stall, Scope: kubetest.OpenConnections})
		s.put("a")
		r.expectWithin(90*time.Second, "stale, added a, synced (resumed)")
		r.Close()
		equal(t, "open connections", open.Load(), 0)
	})
}
