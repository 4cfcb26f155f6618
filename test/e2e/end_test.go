package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// countConnections returns the number of connections that are open under cfg.
func countConnections(cfg *rest.Config) *atomic.Int64 {
	var open atomic.Int64
	dial := cfg.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		open.Add(1)
		return countedConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, nil
	}
	return &open
}

func TestAStreamEndsCleanlyWhateverItIsDoing(t *testing.T) {
	for name, prepare := range map[string]func(*simulation){
		"watching":            func(*simulation) {},
		"waiting to retry":    func(s *simulation) { s.Inject(kubetest.Fault{}) },
		"waiting for headers": func(s *simulation) { s.Inject(kubetest.Fault{Effect: kubetest.Hang}) },
		"inside a list":       func(s *simulation) { s.Inject(kubetest.Fault{Effect: kubetest.Stall, After: 1, MidFrame: true}) },
		"inside an audit": func(s *simulation) {
			exact := func(req kubetest.Request) bool { return req.Query.Get("resourceVersionMatch") == "Exact" }
			s.Inject(kubetest.Fault{Effect: kubetest.Stall, Match: exact})
		},
		"held up by the reader": func(s *simulation) {
			for i := range 400 {
				s.put(fmt.Sprint("p", i))
			}
		},
	} {
		for _, cause := range []error{nil, errors.New("shutting down")} {
			t.Run(fmt.Sprint(name, " ", cause), func(t *testing.T) {
				simulateAll(t, func(t *testing.T, s *simulation) {
					s.put("a", "b")
					prepare(s)
					open := countConnections(s.cfg)
					ctx, cancel := context.WithCancelCause(t.Context())
					defer cancel(nil)
					pods := kubestream.ReadyPods(ctx, s.cfg, kube.Query{}, podOptions{AuditInterval: 4 * time.Second})
					time.Sleep(10 * time.Second)
					s.BlackHole() // the end must need nothing of the server

					start := time.Now()
					if cause == nil {
						pods.Close()
					} else {
						cancel(cause)
						synctest.Wait()
					}
					equal(t, "open connections", open.Load(), 0)
					_, more := <-pods.Events()
					equal(t, "more events", more, false)
					equal(t, "Err", pods.Err(), cause)
					equal(t, "the delay", time.Since(start), 0)
				})
			})
		}
	}
}

func TestLeavingTheIteratorEndsTheStream(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		s.put("a", "b")
		open := countConnections(s.cfg)
		for ev, err := range kubestream.ReadyPods(context.Background(), s.cfg, kube.Query{}).All() {
			must.OK(t, err)
			equal(t, "the first event", ev.String(), "added default/a")
			break
		}
		equal(t, "open connections", open.Load(), 0)
	})
}

func TestFailuresLeaveNoConnectionsBehind(t *testing.T) {
	simulateAll(t, func(t *testing.T, s *simulation) {
		open := countConnections(s.cfg)
		r := s.synced()
		for i := range 5 {
			s.BlackHole()
			s.put(fmt.Sprint("p", i))
			r.expect(fmt.Sprint("stale, added p", i, ", synced (resumed)"))
		}
		time.Sleep(5 * time.Second) // a probe may still be open
		want := int64(1)
		if s.http1 {
			want = 2 // the watch has one to itself, so the health check needs another
		}
		equal(t, "open connections", open.Load(), want)
	})
}

func TestMistakesEndTheStreamBeforeAnyRequest(t *testing.T) {
	type misspelt struct {
		Spek struct{} `json:"spek"`
	}
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		ctx, all := t.Context(), kube.Query{}
		_ = read(t, kubestream.ReadyPods(ctx, nil, all)).failure("no server")
		_ = read(t, kubestream.ReadyPods(ctx, s.cfg, kube.Query{Labels: "a in"}, podOptions{KeepTrying: true})).failure("label selector")
		_ = read(t, kubestream.Watch[misspelt](ctx, s.cfg, podResource, all)).failure("spek")
		_ = s.follow(podOptions{StallTimeout: time.Millisecond}).failure("stall timeout")
		_ = s.follow(podOptions{AuditInterval: -time.Second}).failure("audit interval")
		equal(t, "requests", s.count(isAny), 0)
	})
}

func TestAClosedStreamsObjectsAreFreedThoughARequestsContextIsKept(t *testing.T) {
	simulate(t, kubetest.Options{}, func(t *testing.T, s *simulation) {
		s.put("a")
		var kept atomic.Pointer[http.Request]
		s.cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				kept.Store(req)
				return next.RoundTrip(req)
			})
		})
		pods := kubestream.Watch[*corev1.Pod](t.Context(), s.cfg, podResource, kube.Query{})
		object := weak.Make((<-pods.Events()).Object)
		pods.Close()
		synctest.Wait()
		runtime.GC()
		equal(t, "the object is freed", object.Value() == nil, true)
		runtime.KeepAlive(&kept)
	})
}
