package readiness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubestream/kubestream/internal/claim"
	"github.com/kubestream/kubestream/internal/podcause"
)

// Default returns the rule for objects of any kind.
//
//   - A Deployment, StatefulSet, DaemonSet or Job is judged as by [Rollout]. With the OnDelete
//     strategy, it is ready when its pods are, whatever their revision.
//   - A ReplicaSet or ReplicationController is ready when exactly its replicas are available.
//   - A pod is ready when it is ready or has succeeded, and has failed in the phase Failed.
//   - A PersistentVolumeClaim is ready when it is bound. kubestream.Wait also accepts one that waits for its first consumer.
//   - A Service of the type LoadBalancer is ready when it has an address.
//   - A CustomResourceDefinition is ready when it is established, and has failed when its names are refused.
//   - Any other object is in progress while its observedGeneration is old, its Reconciling condition is true
//     or its Ready condition is not true. It has failed when its Stalled condition is true.
//   - A custom resource is also in progress while its status shows work or a fault in one of the usual ways: a good condition,
//     such as Available, is not true; a condition such as Degraded is true; a phase is Pending; too few replicas are ready.
//   - With none of these an object is ready. If it has not said so itself, the verdict is Assumed.
func Default() Rule {
	return Rule{
		Fields: slices.Concat(workloadFields(), podcause.Fields(), ageFields(), []string{"spec.type", "spec.suspended", "status"}),
		Judge: func(u *unstructured.Unstructured) Verdict {
			return inLife(u.Object, byKind(u.Object), true, false)
		},
	}
}

func byKind(o fields) Verdict {
	kind := o.kind()
	if judge := workloads[kind]; judge != nil {
		return judge(o)
	}
	switch kind {
	case "ReplicaSet.apps", "ReplicationController":
		return onceObserved(replicaSet)(o)
	case "Pod":
		return podOutcome(o)
	case "PersistentVolumeClaim":
		return volumeClaim(o)
	case "Service":
		return service(o)
	case "CustomResourceDefinition.apiextensions.k8s.io":
		return definition(o)
	default:
		return byStatus(o)
	}
}

// PodReady returns the rule under which a pod is ready while it can take traffic, and its Ready
// condition is not from an older generation. The rule never says Failed of a pod, since another
// may take its place. The reason is the most specific one in the pod's status.
func PodReady() Rule {
	return Rule{Fields: podcause.Fields(), Judge: func(u *unstructured.Unstructured) Verdict { return podReady(u.Object) }}
}

func podReady(o fields) Verdict {
	var p corev1.Pod
	if o.kind() != "Pod" || runtime.DefaultUnstructuredConverter.FromUnstructured(o, &p) != nil {
		return verdict(Failed, "it is not a valid pod")
	}
	if cause := podcause.Of(&p); cause.Text != "" {
		return because(InProgress, cause.Text)
	}
	return because(Ready, "the pod is ready")
}

func podOutcome(o fields) Verdict {
	v := podReady(o)
	switch corev1.PodPhase(o.text("status", "phase")) {
	case corev1.PodSucceeded:
		return because(Ready, "the pod has succeeded")
	case corev1.PodFailed:
		v.State = Failed
	}
	return v
}

func volumeClaim(o fields) Verdict {
	if claim.IsDelayed(o) {
		return Verdict{State: Ready, Reason: "it will be bound when a pod needs it", Assumed: true}
	}
	if phase := o.text("status", "phase"); phase != string(corev1.ClaimBound) {
		return because(InProgress, "it is not bound", phase)
	}
	return because(Ready, "it is bound")
}

func service(o fields) Verdict {
	if o.text("spec", "type") != string(corev1.ServiceTypeLoadBalancer) {
		return exists
	}
	for _, ingress := range o.list("status", "loadBalancer", "ingress") {
		if address := join(ingress.text("ip"), ingress.text("hostname")); address != "" {
			return because(Ready, "its load balancer has the address "+address)
		}
	}
	return because(InProgress, "its load balancer has no address")
}

func definition(o fields) Verdict {
	if c := o.condition("NamesAccepted"); c.text("status") == "False" {
		return because(Failed, "its names are refused", c.explanation())
	}
	return o.hasCondition("Established", "True")
}
