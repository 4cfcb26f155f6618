package trouble_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A list is no proof of etcd, since it comes from the cache.
func TestAStreamThatStartsAfterARestoreIsNotHealthyWithUndoneObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		backup := must.Get(server.Put(webPod("web-0")))
		for range 10 {
			must.Get(server.Put(webPod("undone")))
			must.Get(server.Delete(webPod("undone")))
		}
		must.Get(server.Put(webPod("undone")))
		if err := server.RewindQuietly(backup); err != nil {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Minute)

		s := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{})).Start(t.Context())
		defer s.Close()
		var undone bool
		for ev := range s.Events() {
			undone = undone || ev.Key.Name == "undone"
			if ev.Type == stream.Synced && undone {
				began := time.Now()
				for ev.Type != stream.Stale {
					ev = <-s.Events()
				}
				t.Errorf("healthy for %v with a pod that etcd has not had for ten minutes", time.Since(began).Round(time.Second))
			}
			if ev.Type.IsMarker() {
				return
			}
		}
	})
}

func TestWaitingForARestartAfterARestoreIsCheap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		backup := must.Get(server.Put(webPod("web-0")))
		for i := range 300 {
			must.Get(server.Put(webPod(fmt.Sprint("undone-", i))))
		}
		s := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{})).Start(t.Context())
		defer s.Close()
		go func() {
			for range s.Events() { //nolint:revive // the events are of no use
			}
		}()
		time.Sleep(time.Second)
		if err := server.RewindQuietly(backup); err != nil {
			t.Fatal(err)
		}
		time.Sleep(5 * time.Minute)
		for n := range 310 {
			p := webPod("web-0")
			p.Status.Message = fmt.Sprint(n)
			must.Get(server.Put(p))
		}
		n := 0
		other := func() { // any other write, such as a lease
			n++
			p := webPod("other")
			p.Status.Message = fmt.Sprint(n)
			must.Get(server.Put(p))
		}
		before := len(server.Requests())
		for range 3600 / 10 {
			other()
			time.Sleep(10 * time.Second)
		}
		var whole, fromEtcd int
		requests := server.Requests()[before:]
		for _, r := range requests {
			if r.Verb == kubetest.List && !r.Query.Has("fieldSelector") {
				whole++
			}
			if r.Query.Get("resourceVersion") == "00" {
				fromEtcd++
			}
		}
		if s.Stats().Health.OK() {
			t.Error("the stream is healthy")
		}
		if fromEtcd > 6 || len(requests) > 300 {
			t.Errorf("in an hour one stream made %d requests: %d whole lists, %d of them unpaged from etcd", len(requests), whole, fromEtcd)
		}
	})
}

// kine, the store of k3s, answers a read of an absent key from a revision that it polls.
func TestAStoreThatIsBehindForAMomentIsNoRestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		must.Get(server.Put(webPod("web-0")))
		var behindUntil atomic.Pointer[time.Time]
		behindUntil.Store(new(time.Now().Add(time.Second)))
		cfg := server.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if !r.URL.Query().Has("fieldSelector") || time.Now().After(*behindUntil.Load()) {
					return next.RoundTrip(r)
				}
				const old = `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":[]}`
				return &http.Response{StatusCode: http.StatusOK, ProtoMajor: 2, Request: r, Body: io.NopCloser(strings.NewReader(old))}, nil
			})
		})
		s := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{})).Start(t.Context())
		defer s.Close()
		if got := fmt.Sprint(markersFor(s, 10*time.Second)); got != "[synced (listed)]" {
			t.Errorf("at the start: %s", got)
		}
		behindUntil.Store(new(time.Now().Add(time.Second)))
		server.Disconnect()
		if got := fmt.Sprint(markersFor(s, 10*time.Second)); got != "[stale synced (resumed)]" {
			t.Errorf("after a failover: %s", got)
		}
	})
}

// Some aggregated servers ignore the version of a watch, and send every object as ADDED.
func TestAServerWithoutHistoryIsListedAfterAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		must.Get(server.Put(webPod("gone")))
		must.Get(server.Put(webPod("kept")))
		cfg := server.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if query := r.URL.Query(); query.Has("watch") {
					query.Del("resourceVersion")
					r = r.Clone(r.Context())
					r.URL.RawQuery = query.Encode()
				}
				return next.RoundTrip(r)
			})
		})
		for _, paged := range []bool{false, true} {
			must.Get(server.Put(webPod("gone")))
			s := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}), kubestream.Options[pod.Summary]{PagedLists: paged}).Start(t.Context())
			for _, marker := range markersFor(s, 10*time.Minute) {
				if marker.Type == stream.Stale {
					t.Errorf("paged %t: stale: %v", paged, marker.Err)
				}
			}
			server.Down()
			must.Get(server.Delete(webPod("gone")))
			must.Get(server.Put(webPod("new")))
			must.OK(t, server.Up())
			for ev := range s.Events() {
				if ev.Type == stream.Deleted {
					break
				}
				if ev.Health.OK() {
					t.Fatalf("paged %t: healthy with an object that went in the gap", paged)
				}
			}
			s.Close()
			must.Get(server.Delete(webPod("new")))
		}
	})
}
