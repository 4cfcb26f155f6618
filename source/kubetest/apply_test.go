package kubetest_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/test/rig/must"
)

func TestServerSideApplyKeepsEachManagersFields(t *testing.T) {
	services := typedcorev1.NewForConfigOrDie(start(t, kubetest.Options{}).Config()).Services("prod")
	apply := func(manager, name string, port int32) (*corev1.Service, error) {
		spec := applycorev1.ServiceSpec().WithPorts(applycorev1.ServicePort().WithName(name).WithPort(port))
		return services.Apply(t.Context(), applycorev1.Service("web", "prod").WithSpec(spec), metav1.ApplyOptions{FieldManager: manager})
	}
	must.Get(apply("first", "http", 80))
	both := must.Get(apply("second", "https", 443))
	equal(t, len(both.Spec.Ports), 2)
	equal(t, must.Get(apply("second", "https", 443)).ResourceVersion, both.ResourceVersion)
	equal(t, *must.Get(applycorev1.ExtractService(both, "first")).Spec.Ports[0].Name, "http")
	if _, err := apply("second", "renamed", 80); !apierrors.IsConflict(err) || !strings.Contains(err.Error(), `"first"`) {
		t.Errorf("got %v, want a conflict with the first manager", err)
	}
	// A manager's field goes once it is no longer applied.
	equal(t, len(must.Get(apply("second", "metrics", 9090)).Spec.Ports), 2)
}

func TestAnApplyConflictsWithWhatWasWrittenBeforeIt(t *testing.T) {
	server := start(t, kubetest.Options{})
	must.Get(server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "settings"}, Data: map[string]string{"a": "1"}}))
	maps := typedcorev1.NewForConfigOrDie(server.Config()).ConfigMaps("prod")
	settings := applycorev1.ConfigMap("settings", "prod").WithData(map[string]string{"a": "2"})
	if _, err := maps.Apply(t.Context(), settings, metav1.ApplyOptions{FieldManager: "m"}); !apierrors.IsConflict(err) {
		t.Errorf("got %v, want a conflict", err)
	}
	equal(t, must.Get(maps.Apply(t.Context(), settings, metav1.ApplyOptions{FieldManager: "m", Force: true})).Data["a"], "2")
}

func TestAnEvictionDeletesThePodUnlessABudgetWouldHaveASay(t *testing.T) {
	server := start(t, kubetest.Options{Resources: []kubetest.Resource{{Group: policyv1.GroupName, Type: &policyv1.PodDisruptionBudget{}}}})
	pods := typedcorev1.NewForConfigOrDie(server.Config()).Pods("prod")
	meta := metav1.ObjectMeta{Namespace: "prod", Name: "web-0"}
	evict := func() error { return pods.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: meta}) }
	equal(t, apierrors.IsNotFound(evict()), true)

	must.Get(server.Put(&corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "node"}}))
	must.OK(t, evict())
	pod := must.Get(pods.Get(t.Context(), meta.Name, metav1.GetOptions{}))
	equal(t, pod.DeletionTimestamp != nil, true)
	equal(t, pod.Status.Conditions[0].Type, corev1.DisruptionTarget)

	must.Get(server.Put(&policyv1.PodDisruptionBudget{ObjectMeta: meta}))
	if err := evict(); err == nil || !strings.Contains(err.Error(), "does not imitate a PodDisruptionBudget") {
		t.Errorf("got %v", err)
	}
}
