package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// SameDesiredState is a comparison for dedup that counts what can be asked of a pod
// after it has been bound, and ignores its status. That is its containers (init and
// ephemeral too), tolerations, active deadline, labels, annotations, deletion
// timestamp and grace period.
func SameDesiredState(a, b *corev1.Pod) bool {
	return equality.Semantic.DeepEqual(desired(a), desired(b))
}

func desired(p *corev1.Pod) *corev1.Pod {
	var d corev1.Pod
	d.Labels, d.Annotations = p.Labels, p.Annotations
	d.DeletionTimestamp, d.DeletionGracePeriodSeconds = p.DeletionTimestamp, p.DeletionGracePeriodSeconds
	d.Spec = corev1.PodSpec{
		Containers:                    p.Spec.Containers,
		InitContainers:                p.Spec.InitContainers,
		EphemeralContainers:           p.Spec.EphemeralContainers,
		Tolerations:                   p.Spec.Tolerations,
		ActiveDeadlineSeconds:         p.Spec.ActiveDeadlineSeconds,
		TerminationGracePeriodSeconds: p.Spec.TerminationGracePeriodSeconds,
	}
	return &d
}
