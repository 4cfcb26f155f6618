package pod_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/stream/pod"
)

func TestSameDesiredStateCounts(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Pod){
		"a container":       func(p *corev1.Pod) { p.Spec.Containers[0].Image = "app:2" },
		"an init container": func(p *corev1.Pod) { p.Spec.InitContainers = []corev1.Container{{Name: "setup"}} },
		"an ephemeral container": func(p *corev1.Pod) {
			p.Spec.EphemeralContainers = []corev1.EphemeralContainer{{TargetContainerName: "app"}}
		},
		"the pod's own resources": func(p *corev1.Pod) {
			p.Spec.Resources = &corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}}
		},
		"a scheduling gate":       func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}} },
		"the node selector":       func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"zone": "a"} },
		"a toleration":            func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Key: "spot"}} },
		"the active deadline":     func(p *corev1.Pod) { p.Spec.ActiveDeadlineSeconds = new(int64(60)) },
		"a label":                 func(p *corev1.Pod) { p.Labels = map[string]string{"app": ""} },
		"an annotation":           func(p *corev1.Pod) { p.Annotations = map[string]string{"note": "x"} },
		"the deletion timestamp":  terminating,
		"the grace of a deletion": func(p *corev1.Pod) { p.DeletionGracePeriodSeconds = new(int64(0)) },
		"the grace in the spec":   func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			if pod.SameDesiredState(readyPod(), readyPod(edit)) || pod.SameDesiredState(readyPod(edit), readyPod()) {
				t.Error("the change is ignored")
			}
			if !pod.SameDesiredState(readyPod(edit), readyPod(edit)) {
				t.Error("the changed pod differs from its copy")
			}
		})
	}
}

func TestSameDesiredStateIgnores(t *testing.T) {
	cpu := func(amount string) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
		}
	}
	for name, edit := range map[string]func(*corev1.Pod){
		"the phase":                  phase(corev1.PodFailed),
		"a condition":                unready,
		"the addresses":              ips("10.0.0.2"),
		"the containers' status":     withEveryKindOfContainer,
		"the node":                   func(p *corev1.Pod) { p.Spec.NodeName = "" },
		"the version":                func(p *corev1.Pod) { p.ResourceVersion = "2" },
		"managed fields":             func(p *corev1.Pod) { p.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet"}} },
		"finalizers":                 func(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} },
		"empty against nil":          func(p *corev1.Pod) { p.Labels, p.Spec.Tolerations = map[string]string{}, []corev1.Toleration{} },
		"the spelling of a quantity": cpu("1000m"),
	} {
		t.Run(name, func(t *testing.T) {
			if !pod.SameDesiredState(readyPod(cpu("1")), readyPod(cpu("1"), edit)) {
				t.Error("the change counts")
			}
		})
	}
}
