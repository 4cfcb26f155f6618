package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubestream/kubestream/stream"
)

// A Provider runs pods somewhere other than on a kubelet. It holds at most one pod for
// each namespace and name, and is never called twice at once for the same one. It must
// not change the pods that it is given. A call that fails is made again.
type Provider interface {
	// Pods follows the pods that the provider holds, each with its UID, its desired state
	// as last given, and the provider's own status. A status without a phase means that
	// there is none yet. To have a pod deleted, the provider sets its deletion timestamp.
	Pods() stream.Pipeline[*corev1.Pod]

	// Create starts a pod that the provider lacks.
	Create(ctx context.Context, pod *corev1.Pod) error

	// Update gives a pod a new desired state.
	Update(ctx context.Context, pod *corev1.Pod) error

	// Delete stops and forgets a pod. It is no error if the pod has gone already.
	Delete(ctx context.Context, pod *corev1.Pod) error
}
