package main

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/test/rig/controllertest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// The tests in this file show that the controller does not write. They run in simulated time,
// in which a sleep ends only when the controller can do nothing more.

// A spy notes the controller's writes, which are named as in "create pods".
type spy struct {
	mu        sync.Mutex
	writes    []string
	intercept func(kind string, send sender) (*http.Response, error)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (s *spy) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		send := func() (*http.Response, error) { return next.RoundTrip(req) }
		if req.Method == http.MethodGet {
			return send()
		}
		_, target, _ := strings.Cut(req.URL.Path, "default/")
		resource, _, _ := strings.Cut(target, "/")
		kind := verbs[req.Method] + " " + resource

		s.mu.Lock()
		s.writes = append(s.writes, kind)
		intercept := s.intercept
		s.mu.Unlock()
		if intercept == nil {
			return send()
		}
		return intercept(kind, send)
	})
}

// reset forgets the writes so far, and lets intercept send the next ones.
func (s *spy) reset(intercept func(kind string, send sender) (*http.Response, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes, s.intercept = nil, intercept
}

func (s *spy) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

// spiedOn returns a set of one ready pod, whose controller has come to rest.
func spiedOn(t *testing.T) (*simulation, *spy) {
	writes := new(spy)
	server, pods := controllertest.Simulate(t,
		func(ctx context.Context, cfg *rest.Config) error {
			cfg.Wrap(writes.wrap)
			return runController(ctx, cfg, "default", zap.NewNop())
		},
		kubetest.Resource{Group: group, Kind: "OrderedSet"}, kubetest.Resource{Type: &corev1.PersistentVolumeClaim{}})
	s := &simulation{server, t, pods}
	must.Get(s.Put(webSet(1)))
	s.expect("web-0")
	s.makeReady("web-0")
	s.expect("web-0")
	writes.reset(nil)
	return s, writes
}

func (s *simulation) patchPod(patch string) {
	must.Get(s.pods.Patch(s.t.Context(), "web-0", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (s *simulation) patchSet(patch string) {
	sets := dynamic.NewForConfigOrDie(s.Config()).Resource(setResource.GroupVersionResource()).Namespace("default")
	must.Get(sets.Patch(s.t.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func TestNoStepIsTakenOnAViewOlderThanTheLastWrite(t *testing.T) {
	scaleUp := func(s *simulation) { s.patchSet(`{"spec":{"replicas":2}}`) }
	for write, c := range map[string]struct {
		provoke func(*simulation)
		want    string
	}{
		"create pods":       {scaleUp, "web-0 web-1"},
		"patch orderedsets": {scaleUp, "web-0 web-1"},
		"patch pods":        {func(s *simulation) { s.patchPod(`{"metadata":{"labels":null}}`) }, "web-0"},
		"delete pods":       {func(s *simulation) { s.patchSet(`{"spec":{"replicas":0}}`) }, "-web-0"},
	} {
		for name, answer := range map[string]func(sender) (*http.Response, error){
			"answered":   func(send sender) (*http.Response, error) { return send() },
			"unanswered": loseAnswer,
		} {
			t.Run(write+" "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s, writes := spiedOn(t)
					lifts := make(chan func(), 1)
					writes.reset(func(kind string, send sender) (*http.Response, error) {
						if kind != write {
							return send()
						}
						writes.reset(nil)
						_, resource, _ := strings.Cut(kind, " ")
						lifts <- s.Inject(kubetest.Fault{Effect: kubetest.Lag, Resource: resource})
						return answer(send)
					})
					c.provoke(s)
					lift := <-lifts
					synctest.Wait()

					// One of these gets through, and wakes the controller.
					s.patchSet(`{"metadata":{"labels":{"poke":"1"}}}`)
					s.patchPod(`{"metadata":{"labels":{"poke":"1"}}}`)
					time.Sleep(time.Minute)
					if got := writes.seen(); len(got) > 0 {
						t.Errorf("%q, though the view does not show the last write", got)
					}
					lift()
					time.Sleep(time.Minute)
					s.expect(c.want)
				})
			})
		}
	}
}

func TestNoStepIsTakenOnAStaleView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, writes := spiedOn(t)
		lift := s.Inject(kubetest.Fault{Code: http.StatusInternalServerError, Resource: "pods"})
		s.Disconnect()
		time.Sleep(time.Minute)
		s.patchSet(`{"spec":{"replicas":2}}`)
		time.Sleep(time.Minute)
		if got := writes.seen(); len(got) > 0 {
			t.Errorf("%q, though the view of the pods is stale", got)
		}
		lift()
		time.Sleep(2 * time.Minute)
		s.expect("web-0 web-1")
	})
}

// The server answers such a write with the version that the object had before it.
func TestTheWriteThatRemovesTheLastFinalizerIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true}))
		t.Cleanup(server.Close)
		doomed := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web-0"}}
		doomed.ResourceVersion = must.Get(server.Put(doomed))

		c := &controller{log: zap.NewNop(), dynamic: dynamic.NewForConfigOrDie(server.Config())}
		go func() {
			_ = c.pods.Run(t.Context(), kubestream.Pipeline(kube.HTTP[*member](server.Config(), podResource, kube.Query{})))
		}()
		time.Sleep(time.Second)
		key := stream.Key{Namespace: "default", Name: "web-0"}
		doomed.UID, doomed.DeletionTimestamp = types.UID(c.pods.Snapshot().UID(key)), new(metav1.Now())

		set := new(orderedSet)
		set.Namespace, set.Name = "default", "web"
		time.AfterFunc(10*time.Second, server.Inject(kubetest.Fault{Effect: kubetest.Lag, Resource: "pods"}))
		must.OK(t, c.write("release", set, podResource, doomed, func() (metav1.Object, error) {
			_, err := server.Delete(doomed)
			return doomed, err
		}))
		must.OK(t, c.catchUp(t.Context(), set.key()))
		if c.pods.Snapshot().UID(key) != "" {
			t.Error("the wait has ended, and the view still has the pod")
		}
	})
}
