package trouble_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// Priority and fairness sheds new requests with 429, and leaves open watches alone. A stream whose health check is
// shed may say Stale, but it keeps reading the watch that works, as an informer does.
func TestAShedHealthCheckDoesNotCostAWorkingWatch(t *testing.T) {
	for name, verb := range map[string]kubetest.Verb{"only lists are shed": kubetest.List, "all new requests are shed": ""} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := newServer(t)
				must.Get(server.Put(webPod("web-0")))
				s := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{})).Start(t.Context())
				defer s.Close()
				until(s, stream.Synced)
				time.Sleep(70 * time.Second)

				began := time.Now()
				time.AfterFunc(20*time.Minute, server.Inject(kubetest.Fault{Verb: verb, Code: 429, RetryAfter: time.Second, Scope: kubetest.NewRequests}))
				time.AfterFunc(4*time.Minute, func() { must.Get(server.Delete(webPod("web-0"))) })
				for ev := range s.Events() {
					if ev.Type == stream.Deleted {
						break
					}
				}
				if late := time.Since(began) - 4*time.Minute; late > 0 {
					t.Errorf("the delete came %v late", late.Round(time.Second))
				}
			})
		})
	}
}

func TestARefusedRenewalCostsNoWorkingWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		s := kubestream.Pipeline(kubestream.Pods(server.Config(), kube.Query{})).Start(t.Context())
		defer s.Close()
		until(s, stream.Synced)
		server.Inject(kubetest.Fault{Verb: kubetest.Watch, Code: http.StatusTooManyRequests})
		if markers := markersFor(s, 25*time.Minute); len(markers) > 0 {
			t.Errorf("got %v", markers)
		}
		requests := server.Requests()
		if !slices.ContainsFunc(requests, func(r kubetest.Request) bool { return r.Code == http.StatusTooManyRequests }) {
			t.Error("no renewal was refused")
		}
		must.Get(server.Put(webPod("web-0")))
		if _, ok := until(s, stream.Added); !ok {
			t.Error("the change did not come")
		}
	})
}

func TestAFleetDoesNotRenewAllItsWatchesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, began := newServer(t), time.Now()
		var mu sync.Mutex
		perSecond := map[int]int{}
		cfg := server.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				mu.Lock()
				perSecond[int(time.Since(began).Seconds())]++
				mu.Unlock()
				return next.RoundTrip(r)
			})
		})
		var names []string
		for i := range 300 {
			names = append(names, fmt.Sprint("team-", i))
		}
		s := kubestream.InNamespaces(cfg, kubestream.Namespaces{Names: names}, func(namespace string) stream.Pipeline[*corev1.Pod] {
			return kubestream.Pipeline(kube.HTTP[*corev1.Pod](cfg, kube.ResourceOf(&corev1.Pod{}), kube.Query{Namespace: namespace}))
		}).Start(t.Context())
		time.AfterFunc(25*time.Minute, func() { s.Close() })
		for range s.Events() { //nolint:revive // the events are of no use
		}
		mu.Lock()
		defer mu.Unlock()
		for second, n := range perSecond {
			if second > 5 && n > 50 {
				t.Errorf("%d requests in second %d, on a healthy server", n, second)
			}
		}
	})
}

// queued delays each request that slow accepts, as a queue of API Priority and Fairness does (for up to 15 s by default).
func queued(cfg *rest.Config, wait time.Duration, slow func(*http.Request) bool) *rest.Config {
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if slow(r) {
				select {
				case <-time.After(wait):
				case <-r.Context().Done():
					return nil, r.Context().Err()
				}
			}
			return next.RoundTrip(r)
		})
	})
	return cfg
}

func TestAStreamingListThatWaitsInAQueueIsNotGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		must.Get(s.Put(configMap("a", "v")))
		var busy atomic.Bool
		busy.Store(true)
		cfg := queued(s.Config(), 6*time.Second, func(*http.Request) bool { return busy.Load() })
		res := kube.ResourceOf(&corev1.ConfigMap{})
		first := kubestream.Watch[*corev1.ConfigMap](t.Context(), cfg, res, kube.Query{})
		defer first.Close()
		until(first, stream.Synced)
		busy.Store(false)
		time.Sleep(20 * time.Minute)
		before := len(s.Requests())
		second := kubestream.Watch[*corev1.ConfigMap](t.Context(), cfg, res, kube.Query{})
		defer second.Close()
		until(second, stream.Synced)
		for i, r := range s.Requests() {
			if r.Verb == kubetest.List && r.Query.Get("limit") == "500" {
				t.Errorf("a paged list (by the later stream: %v): %v", i >= before, r.Query.Encode())
			}
		}
	})
}

// Late headers look like those of a proxy that buffers, behind which a stream polls every few seconds.
func TestAWatchThatWaitsInAQueueDoesNotLeadToPolling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(t)
		cfg := queued(server.Config(), 14*time.Second, func(*http.Request) bool { return true })
		s := kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{}), kubestream.Options[pod.Summary]{PagedLists: true}).Start(t.Context())
		defer s.Close()
		if markers := markersFor(s, 10*time.Minute); len(markers) != 1 {
			t.Errorf("got %v, want only Synced", markers)
		}
		if requests := len(server.Requests()); requests > 10 {
			t.Errorf("%d requests in ten minutes", requests)
		}
	})
}

// This needs the real clock: in simulated time, streams that share a check never ask at different times.
func TestHundredsOfStreamsWhoseSharedChecksFailGoOnDelivering(t *testing.T) {
	const members = 270
	server := must.Get(kubetest.NewServer(kubetest.Options{}))
	t.Cleanup(server.Close)
	cfg := server.Config()
	var names []string
	for i := range members {
		names = append(names, fmt.Sprint("team-", i))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	s := kubestream.InNamespaces(cfg, kubestream.Namespaces{Names: names}, func(namespace string) stream.Pipeline[pod.Summary] {
		return kubestream.Pipeline(kubestream.Pods(cfg, kube.Query{Namespace: namespace}), kubestream.Options[pod.Summary]{StallTimeout: 4 * time.Second})
	}).Start(ctx)
	defer s.Close()
	await := func(done func(stream.Event[pod.Summary]) bool) {
		t.Helper()
		for ev := range s.Events() {
			if done(ev) {
				return
			}
		}
		t.Fatalf("the fleet has ended: %v", s.Err())
	}
	await(func(ev stream.Event[pod.Summary]) bool { return ev.Health.Synced })

	faults := []kubetest.Fault{{Code: 403}, {Code: 429}, {Code: 500}, {Effect: kubetest.Hang}}
	if testing.Short() {
		faults = faults[:2]
	}
	for round, fault := range faults {
		var checks atomic.Int64
		fault.Verb, fault.Match = kubetest.List, func(r kubetest.Request) bool { return r.Query.Has("fieldSelector") && checks.Add(1) > 0 }
		lift := server.Inject(fault)
		added := 0
		// Changes keep coming until a few rounds of checks have met the fault.
		for checks.Load() < 6 {
			for _, namespace := range names {
				must.Get(server.Put(&corev1.Pod{ObjectMeta: named(namespace, fmt.Sprint("p-", round, "-", added))}))
			}
			want := added + members
			await(func(ev stream.Event[pod.Summary]) bool {
				if ev.Type == stream.Added {
					added++
				}
				return added == want
			})
			time.Sleep(200 * time.Millisecond)
		}
		lift()
	}
}
