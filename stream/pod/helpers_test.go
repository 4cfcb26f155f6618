package pod_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/kube"
	"github.com/kubestream/kubestream/source/kubetest"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/pod"
)

// readyPod is running and ready, with the address 10.0.0.1, before the edits.
func readyPod(edits ...func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web"},
		Spec: corev1.PodSpec{
			NodeName:   "n1",
			Containers: []corev1.Container{{Name: "app", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}}}},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning,
			Conditions: []corev1.PodCondition{
				{Type: corev1.PodReady, Status: corev1.ConditionTrue},
				{Type: corev1.ContainersReady, Status: corev1.ConditionTrue},
			},
		},
	}
	ips("10.0.0.1")(p)
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func ips(addresses ...string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Status.PodIP, p.Status.PodIPs = "", nil
		for _, ip := range addresses {
			p.Status.PodIP = addresses[0]
			p.Status.PodIPs = append(p.Status.PodIPs, corev1.PodIP{IP: ip})
		}
	}
}

func phase(phase corev1.PodPhase) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Status.Phase = phase }
}

// unready leaves the containers ready, as a readiness gate does.
func unready(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionFalse }

func terminating(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Unix(1_700_000_000, 0)) }

type cluster struct {
	*kubetest.Server
	t *testing.T
}

func newCluster(t *testing.T, opts kubetest.Options) cluster {
	opts.InMemory = true
	server, err := kubetest.NewServer(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return cluster{server, t}
}

func (c cluster) put(p *corev1.Pod) {
	c.t.Helper()
	if _, err := c.Put(p); err != nil {
		c.t.Fatal(err)
	}
}

func (c cluster) summaries() stream.Pipeline[pod.Summary] {
	return kubestream.Pipeline(kubestream.Pods(c.Config(), kube.Query{}))
}

func (c cluster) runtimes() stream.Pipeline[pod.Runtime] {
	return kubestream.Pipeline(kubestream.PodRuntimes(c.Config(), kube.Query{}))
}

func (c cluster) wholePods() stream.Pipeline[*corev1.Pod] {
	return kubestream.Pipeline(kube.HTTP[*corev1.Pod](c.Config(), kube.Resource{Version: "v1", Name: "pods"}, kube.Query{}))
}
