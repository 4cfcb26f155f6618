package e2e_test

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/source/memory"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

// docs/testing.md quotes this file.

func expect[T any](t *testing.T, s *stream.Stream[T], events ...string) {
	t.Helper()
	for _, want := range events {
		if got := (<-s.Events()).String(); got != want {
			t.Fatalf("got %q, want %q (Err: %v)", got, want, s.Err())
		}
	}
}

func TestAPodThatGoesDuringAnOutageIsWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods memory.Collection[pod.Summary]
		pods.Put("prod", "web-0", pod.Summary{Ready: true})
		s := pod.Ready(kubestream.Pipeline(pods.Backend(nil))).Start(t.Context())
		defer s.Close()
		expect(t, s, "added prod/web-0", "synced (listed)")

		pods.Fail(errors.New("connection refused"))
		pods.Delete("prod", "web-0")
		pods.Compact()
		expect(t, s, "stale")
		pods.Fail(nil)
		expect(t, s, "deleted prod/web-0 (missed)", "synced (listed)")
	})
}

func TestAnHourOfThrottlingLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		defer server.Close()
		s := kubestream.ReadyPods(t.Context(), server.Config(), kube.Query{})
		defer s.Close()
		expect(t, s, "synced (listed)")

		lift := server.Inject(kubetest.Fault{Code: http.StatusTooManyRequests, RetryAfter: time.Minute})
		server.Inject(kubetest.Fault{Effect: kubetest.End, Scope: kubetest.OpenRequests})
		must.Get(server.Put(readyPod("web-0", "10.0.0.1")))
		time.Sleep(time.Hour) // simulated
		lift()
		expect(t, s, "stale", "added default/web-0", "synced (resumed)")
	})
}

func TestAStageKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var replicas memory.Collection[int]
		replicas.Put("prod", "web", 3)
		scaled := stream.Filter(kubestream.Pipeline(replicas.Backend(nil)), func(n int) bool { return n > 0 })
		s := sourcetest.Check(scaled).Start(t.Context())
		defer s.Close()
		expect(t, s, "added prod/web", "synced (listed)")
		replicas.Put("prod", "web", 0)
		expect(t, s, "deleted prod/web (filtered)")
	})
}
