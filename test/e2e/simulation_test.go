package e2e_test

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream/pod"
	"github.com/kubestream/kubestream/test/rig/must"
)

type podOptions = kubestream.Options[pod.Summary]

var (
	podResource       = kube.Resource{Version: "v1", Name: "pods", Type: &corev1.Pod{}}
	configMapResource = kube.Resource{Version: "v1", Name: "configmaps", Type: &corev1.ConfigMap{}}
)

// A simulation is an in-memory server in simulated time. A goroutine that is left at its end fails the test.
type simulation struct {
	*kubetest.Server
	t     *testing.T
	cfg   *rest.Config
	http1 bool
}

func simulate(t *testing.T, opts kubetest.Options, test func(*testing.T, *simulation)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newSimulation(t, opts)) })
}

func newSimulation(t *testing.T, opts kubetest.Options) *simulation {
	opts.InMemory = true
	server := must.Get(kubetest.NewServer(opts))
	t.Cleanup(server.Close)
	return &simulation{Server: server, t: t, cfg: server.Config(), http1: opts.HTTP1}
}

// simulateAll runs a test on both list paths, protocols and formats.
func simulateAll(t *testing.T, test func(*testing.T, *simulation)) {
	t.Helper()
	for name, opts := range map[string]kubetest.Options{
		"streaming HTTP2 protobuf": {},
		"streaming HTTP1 JSON":     {HTTP1: true, JSONOnly: true},
		"paged HTTP2 JSON":         {StreamingLists: kubetest.StreamingListsOff, JSONOnly: true},
		"paged HTTP1 protobuf":     {StreamingLists: kubetest.StreamingListsOff, HTTP1: true},
	} {
		t.Run(name, func(t *testing.T) { simulate(t, opts, test) })
	}
}

func (s *simulation) follow(options ...podOptions) *reader[pod.Summary] {
	return read(s.t, kubestream.ReadyPods(s.t.Context(), s.cfg, kube.Query{Namespace: "default"}, options...))
}

// synced returns a stream that has listed the pods a and b, and has been healthy for a while.
func (s *simulation) synced(options ...podOptions) *reader[pod.Summary] {
	s.t.Helper()
	s.put("a", "b")
	r := s.follow(options...)
	r.expect("added a, added b, synced (listed)")
	r.quietFor(10 * time.Second)
	return r
}

func (s *simulation) put(names ...string) {
	for _, name := range names {
		must.Get(s.Put(readyPod(name, "10.0.0.1")))
	}
}

func (s *simulation) move(name, ip string) string { return must.Get(s.Put(readyPod(name, ip))) }
func (s *simulation) remove(name string)          { must.Get(s.Delete(readyPod(name, ""))) }

// times returns when the requests that match arrived.
func (s *simulation) times(match func(kubetest.Request) bool) (times []time.Time) {
	for _, req := range s.Requests() {
		if match(req) {
			times = append(times, req.Time)
		}
	}
	return times
}

func (s *simulation) count(match func(kubetest.Request) bool) int { return len(s.times(match)) }

func isAny(kubetest.Request) bool               { return true }
func isWatch(req kubetest.Request) bool         { return req.Verb == kubetest.Watch }
func isStreamingList(req kubetest.Request) bool { return req.Query.Has("sendInitialEvents") }
func isPlainWatch(req kubetest.Request) bool    { return isWatch(req) && !isStreamingList(req) }

// isPage leaves out the list of no object that asks for the server's version.
func isPage(req kubetest.Request) bool {
	return req.Verb == kubetest.List && req.Query.Get("limit") != "1"
}

// isList accepts the first request of a list of either kind.
func isList(req kubetest.Request) bool {
	return isStreamingList(req) && req.Code != 422 || isPage(req) && !req.Query.Has("continue")
}

func readyPod(name, ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
}
