package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// SameDesiredState reports whether two states of a pod ask for the same thing. It
// compares the labels, the annotations, the deletion timestamp and its grace period,
// and the whole spec except the node name. It ignores the status.
func SameDesiredState(a, b *corev1.Pod) bool {
	return equality.Semantic.DeepEqual(desired(a), desired(b))
}

func desired(p *corev1.Pod) *corev1.Pod {
	// The whole spec is taken, because Kubernetes keeps making more of its fields mutable.
	d := corev1.Pod{Spec: p.Spec}
	d.Spec.NodeName = ""
	d.Labels, d.Annotations = p.Labels, p.Annotations
	d.DeletionTimestamp, d.DeletionGracePeriodSeconds = p.DeletionTimestamp, p.DeletionGracePeriodSeconds
	return &d
}
