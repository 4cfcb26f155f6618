// Package podfields declares the fields of a pod that its summaries are made from.
// They are copied into a reused corev1.Pod, so that a summary has one definition
// whether it comes from the wire or from a whole pod.
package podfields

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/stream/pod"
)

// Summary has the fields for a pod.Summary.
type Summary struct {
	Metadata struct {
		DeletionTimestamp *metav1.Time `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		NodeName       string      `json:"nodeName"`
		Containers     []container `json:"containers"`
		InitContainers []container `json:"initContainers"`
	} `json:"spec"`
	Status struct {
		Phase      corev1.PodPhase `json:"phase"`
		PodIP      string          `json:"podIP"`
		PodIPs     []corev1.PodIP  `json:"podIPs"`
		Conditions []struct {
			Type   corev1.PodConditionType `json:"type"`
			Status corev1.ConditionStatus  `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
}

type container struct {
	Ports         []corev1.ContainerPort         `json:"ports"`
	RestartPolicy *corev1.ContainerRestartPolicy `json:"restartPolicy"`
}

// Recycle implements [wire.Scratch]. A Summary is therefore valid only until the next
// one is read, so pass a backend of them straight to source.Project.
func (f *Summary) Recycle(wire.Token) {
	spec, status := f.Spec, f.Status
	*f = Summary{}
	f.Spec.Containers, f.Spec.InitContainers = recycled(spec.Containers), recycled(spec.InitContainers)
	f.Status.PodIPs, f.Status.Conditions = wire.Emptied(status.PodIPs), wire.Emptied(status.Conditions)
}

func recycled(containers []container) []container {
	all := containers[:cap(containers)]
	for i := range all {
		all[i] = container{Ports: wire.Emptied(all[i].Ports)}
	}
	return all[:0]
}

var scratch = sync.Pool{New: func() any { return new(corev1.Pod) }}

// Summarize converts the fields to a pod.Summary.
func (f Summary) Summarize() pod.Summary {
	p := scratch.Get().(*corev1.Pod)
	defer scratch.Put(p)

	p.DeletionTimestamp = f.Metadata.DeletionTimestamp
	p.Spec.NodeName = f.Spec.NodeName
	p.Status.Phase, p.Status.PodIP, p.Status.PodIPs = f.Status.Phase, f.Status.PodIP, f.Status.PodIPs
	p.Status.Conditions = p.Status.Conditions[:0]
	for _, c := range f.Status.Conditions {
		if c.Type == corev1.PodReady {
			p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: c.Type, Status: c.Status})
		}
	}
	s := pod.Summarize(p)
	s.Ports = f.sharedPorts()
	return s
}

// Runtime has the fields for a pod.Runtime.
type Runtime struct {
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Phase     corev1.PodPhase          `json:"phase"`
		Init      []corev1.ContainerStatus `json:"initContainerStatuses"`
		Ordinary  []corev1.ContainerStatus `json:"containerStatuses"`
		Ephemeral []corev1.ContainerStatus `json:"ephemeralContainerStatuses"`
	} `json:"status"`
}

// Summarize converts the fields to a pod.Runtime.
func (f Runtime) Summarize() pod.Runtime {
	return pod.SummarizeRuntime(&corev1.Pod{
		Spec: corev1.PodSpec{NodeName: f.Spec.NodeName},
		Status: corev1.PodStatus{
			Phase:                      f.Status.Phase,
			InitContainerStatuses:      f.Status.Init,
			ContainerStatuses:          f.Status.Ordinary,
			EphemeralContainerStatuses: f.Status.Ephemeral,
		},
	})
}
