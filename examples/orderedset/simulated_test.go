package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/controllertest"
	"github.com/kubestream/kubestream/test/rig/must"
)

// webSet returns a set whose pods have a claim, and a node, so that they end gracefully.
func webSet(replicas int64) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: object{
		"apiVersion": group + "/v1", "kind": "OrderedSet", "metadata": object{"name": "web"},
		"spec": object{
			"replicas": replicas, "selector": object{"app": "web"},
			"template":             object{"spec": object{"nodeName": "node"}},
			"volumeClaimTemplates": []any{object{"metadata": object{"name": "data"}}},
		},
	}}
}

// docs/testing.md quotes this test.
func TestAPodWhoseCreationGetsNoAnswerIsCreatedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := must.Get(kubetest.NewServer(kubetest.Options{InMemory: true, Resources: []kubetest.Resource{
			{Group: "kubestream.example", Kind: "OrderedSet"}, {Type: &corev1.PersistentVolumeClaim{}},
		}}))
		t.Cleanup(server.Close)
		server.Inject(kubetest.Fault{Effect: kubetest.LoseResponse, Resource: "pods", Times: 1})
		must.Get(server.Put(webSet(1)))

		go func() { _ = runController(t.Context(), server.Config(), "default", zap.NewNop()) }()
		time.Sleep(time.Hour) // simulated

		var creates int
		for _, r := range server.Requests() {
			if r.Verb == kubetest.Create && r.Resource == "pods" {
				creates++
			}
		}
		if creates != 1 {
			t.Errorf("the pod was created %d times", creates)
		}
	})
}

// A simulation is the controller on kubetest. The test is the user and the kubelet.
type simulation struct {
	*kubetest.Server
	t    *testing.T
	pods corev1client.PodInterface
}

func simulate(t *testing.T) *simulation {
	server, pods := controllertest.Simulate(t,
		func(ctx context.Context, cfg *rest.Config) error {
			return runController(ctx, cfg, "default", zap.NewNop())
		},
		kubetest.Resource{Group: group, Kind: "OrderedSet"}, kubetest.Resource{Type: &corev1.PersistentVolumeClaim{}})
	return &simulation{server, t, pods}
}

// expect lets the controller come to rest, and compares the pods. A minus marks one that is terminating.
func (s *simulation) expect(want string) {
	s.t.Helper()
	time.Sleep(time.Minute)
	var got []string
	for _, p := range must.Get(s.pods.List(s.t.Context(), metav1.ListOptions{})).Items {
		if p.DeletionTimestamp != nil {
			p.Name = "-" + p.Name
		}
		got = append(got, p.Name)
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("the pods are %q, want %q", got, want)
	}
}

func (s *simulation) makeReady(name string) {
	p := must.Get(s.pods.Get(s.t.Context(), name, metav1.GetOptions{}))
	p.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	must.Get(s.Put(p))
}

func TestASetScalesInOrderWhicheverWriteFails(t *testing.T) {
	controllertest.FailEachWrite(t, func(t *testing.T, fault kubetest.Fault) {
		s := simulate(t)
		s.Inject(fault)
		must.Get(s.Put(webSet(2)))
		s.expect("web-0")
		s.makeReady("web-0")
		s.expect("web-0 web-1")
		s.makeReady("web-1")
		s.expect("web-0 web-1")
		must.Get(s.Put(webSet(0)))
		s.expect("web-0 -web-1")
		must.Get(s.Delete(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-1"}}))
		s.expect("-web-0")
	})
}

func TestNothingMoreIsWrittenWhileTheViewLacksTheLastWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simulate(t)
		s.expect("")
		lift := s.Inject(kubetest.Fault{Effect: kubetest.Stall, Verb: kubetest.Watch, Resource: "pods"})
		must.Get(s.Put(webSet(2)))
		s.expect("web-0")
		s.makeReady("web-0")
		s.expect("web-0")
		for _, r := range s.Requests() {
			if r.Verb == kubetest.Create && r.Code != 201 {
				t.Errorf("%s was created again", r.Resource)
			}
		}
		lift()
		s.expect("web-0 web-1")
	})
}
