package trouble_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestAViewThatFallsBehindOnASlowLinkIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		server.Inject(kubetest.Fault{Effect: kubetest.Slow, BytesPerSecond: 1000})
		s := kubestream.Watch[*corev1.ConfigMap](t.Context(), server.Config(), kube.ResourceOf(&corev1.ConfigMap{}), kube.Query{})
		go func() {
			defer s.Close()
			for range 600 {
				time.Sleep(time.Second)
				data := map[string]string{"at": time.Now().Format(time.RFC3339), "pad": string(make([]byte, 4000))}
				must.Get(server.Put(&corev1.ConfigMap{ObjectMeta: named("prod", "c"), Data: data}))
			}
		}()
		var oldest time.Duration
		for ev := range s.Events() {
			if ev.Type.IsChange() && ev.Health.OK() {
				oldest = max(oldest, time.Since(must.Get(time.Parse(time.RFC3339, ev.Object.Data["at"]))))
			}
		}
		if oldest > 150*time.Second {
			t.Errorf("a healthy view was %v old; Stale events: %d", oldest.Round(time.Second), s.Stats().Stale)
		}
	})
}

func TestAFrozenWatchCacheIsStaleInTime(t *testing.T) {
	for name, others := range map[string]time.Duration{"an idle cluster": time.Hour, "a busy cluster": 7 * time.Second} {
		for _, healthyFor := range []time.Duration{0, 59 * time.Second, 127 * time.Second, 7 * time.Minute} {
			t.Run(fmt.Sprint(name, " after ", healthyFor), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server := newServer(t)
					writeElsewhere(t, server, others)
					s := kubestream.Watch[*corev1.ConfigMap](t.Context(), server.Config(), kube.ResourceOf(&corev1.ConfigMap{}), kube.Query{})
					defer s.Close()
					if markers := markersFor(s, healthyFor+time.Second); len(markers) != 1 {
						t.Fatalf("got %v, want only Synced", markers)
					}
					server.Inject(kubetest.Fault{Effect: kubetest.Lag})
					must.Get(server.Put(configMap("new", "v")))
					if markers := markersFor(s, 150*time.Second); len(markers) == 0 || markers[0].Type != stream.Stale {
						t.Errorf("got %v, want Stale", markers)
					}
				})
			})
		}
	}
}

// writeElsewhere moves the server's version at an interval, with writes to another resource.
func writeElsewhere(t *testing.T, server *kubetest.Server, interval time.Duration) {
	go func() {
		for {
			select {
			case <-time.After(interval):
				must.Get(server.Put(&corev1.Secret{ObjectMeta: named("default", "other"), Data: map[string][]byte{"after": []byte(server.Version())}}))
			case <-t.Context().Done():
				return
			}
		}
	}()
}

func TestAWellServerIsNeverStale(t *testing.T) {
	servers := map[string]kubetest.Options{
		"current": {}, "HTTP1": {HTTP1: true}, "late bookmarks": {BookmarkInterval: 62 * time.Second},
		"old": {StreamingLists: kubetest.StreamingListsOff}, "no bookmarks": {BookmarkInterval: -1},
	}
	proxies := map[string][]kubetest.Fault{
		"direct":                  nil,
		"nginx":                   {{Effect: kubetest.Buffer}, {Effect: kubetest.CutIdle, Duration: time.Minute}},
		"nginx without buffering": {{Effect: kubetest.HoldHeaders}, {Effect: kubetest.CutIdle, Duration: time.Minute}},
	}
	for serverName, opts := range servers {
		for proxyName, proxy := range proxies {
			for _, changeEvery := range []time.Duration{700 * time.Millisecond, 71 * time.Second, time.Hour} {
				t.Run(fmt.Sprint(serverName, "/", proxyName, "/", changeEvery), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						opts.InMemory = true
						server := must.Get(kubetest.NewServer(opts))
						t.Cleanup(server.Close)
						for _, fault := range proxy {
							server.Inject(fault)
						}
						writeElsewhere(t, server, 10*time.Second)
						s := kubestream.Watch[*corev1.ConfigMap](t.Context(), server.Config(), kube.ResourceOf(&corev1.ConfigMap{}), kube.Query{})
						defer s.Close()
						until(s, stream.Synced)
						for began := time.Now(); time.Since(began) < 22*time.Minute; {
							must.Get(server.Put(configMap("c", server.Version())))
							if markers := markersFor(s, changeEvery); len(markers) > 0 {
								t.Fatalf("after %v: %v, %v", time.Since(began), markers, markers[0].Err)
							}
						}
					})
				})
			}
		}
	}
}

type reset struct{}

func (reset) Read([]byte) (int, error) {
	return 0, errors.New("stream error: stream ID 9; INTERNAL_ERROR; received from peer")
}

// nginx with HTTP/2 holds the headers of a quiet watch back. If its default proxy_read_timeout of 60 s comes before the
// server's first bookmark, it sends the 200 and RST_STREAM together.
func TestNginxsIdleCutWithHeldHeadersIsNotStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true, BookmarkInterval: 61 * time.Second}))
		t.Cleanup(server.Close)
		cfg := server.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(r)
				var seconds int
				_, _ = fmt.Sscan(r.URL.Query().Get("timeoutSeconds"), &seconds)
				if err != nil || seconds < 63 || r.URL.Query().Has("sendInitialEvents") {
					return resp, err
				}
				defer resp.Body.Close()
				select {
				case <-time.After(time.Minute):
					resp.Body = io.NopCloser(reset{})
					return resp, nil
				case <-r.Context().Done():
					return nil, r.Context().Err()
				}
			})
		})
		s := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{})).Start(t.Context())
		time.AfterFunc(time.Hour, func() { s.Close() })
		var stale int
		for ev := range s.Events() {
			if ev.Type == stream.Stale {
				stale++
			}
		}
		if stale > 0 {
			t.Errorf("a healthy, quiet server gave %d Stale events in an hour", stale)
		}
	})
}

func TestTheLongestStallTimeoutWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := kubestream.ReadyPods(t.Context(), newServer(t).Config(), kube.Query{}, kubestream.Options[pod.Summary]{StallTimeout: math.MaxInt64})
		defer s.Close()
		if _, ok := until(s, stream.Synced); !ok {
			t.Errorf("the stream has not synced: %v", s.Err())
		}
	})
}
