package kubetest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	statusSubresource   = "status"
	evictionSubresource = "eviction"
)

// notImitated must not be a 404, which a client takes to mean that the object has gone.
func notImitated(what string) error {
	return newStatus(http.StatusNotImplemented, fmt.Sprintf("kubetest does not imitate %s: test this on a real API server", what))
}

// checkSubresource returns the error for a request that names a subresource which is not served.
func (x *exchange) checkSubresource() error {
	switch isEviction := x.Subresource == evictionSubresource && x.table.isPod(); {
	case x.Subresource == "", x.Subresource == statusSubresource && x.table.hasStatus():
		return nil
	case x.Subresource == statusSubresource:
		return newStatus(http.StatusNotFound, "the server could not find the requested resource")
	case isEviction && x.Verb == Create:
		return nil
	case isEviction:
		return errMethodNotAllowed()
	default:
		return notImitated(fmt.Sprintf("the subresource %s/%s", x.Resource, x.Subresource))
	}
}

// evict marks a pod as the target of a disruption, and deletes it.
func (x *exchange) evict(r registry, body payload) (reply, error) {
	var eviction policyv1.Eviction
	if err := body.decodeInto(&eviction); err != nil {
		return nil, err
	}
	if eviction.Name != x.Name {
		return nil, apierrors.NewBadRequest("name in URL does not match name in Eviction object")
	}
	opts := cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{})
	r.dryRun = r.dryRun || len(opts.DryRun) > 0
	pod, err := r.load(x.Namespace, x.Name)
	if err != nil {
		return nil, err
	}
	if r.s.hasDisruptionBudget(x.Namespace) {
		return nil, notImitated("a PodDisruptionBudget, for which you can also inject a 429")
	}
	if err := r.check(pod, *cmp.Or(opts.Preconditions, &metav1.Preconditions{})); err != nil {
		return nil, err
	}
	opts.Preconditions = nil // the next write changes the version

	marked := withDisruptionTarget(pod)
	if _, err := r.save(marked, pod); err != nil {
		return nil, err
	}
	if _, _, err := r.delete(marked, opts); err != nil {
		return nil, err
	}
	return x.replyWithStatus(http.StatusCreated, &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}), nil
}

// hasDisruptionBudget is called with s.mu held.
func (s *Server) hasDisruptionBudget(namespace string) bool {
	budgets := s.tableAt(policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"))
	return budgets != nil && slices.ContainsFunc(budgets.store.snapshot(s.version), func(o *object) bool { return o.namespace == namespace })
}

func withDisruptionTarget(pod *draft) *draft {
	d := pod.clone()
	d.content = runtime.DeepCopyJSON(d.content)
	conditions, _, _ := unstructured.NestedSlice(d.content, "status", "conditions")
	isTarget := func(condition any) bool {
		fields, _ := condition.(map[string]any)
		return fields["type"] == string(corev1.DisruptionTarget)
	}
	if slices.ContainsFunc(conditions, isTarget) {
		return d
	}
	conditions = append(conditions, map[string]any{
		"type": string(corev1.DisruptionTarget), "status": string(corev1.ConditionTrue),
		"reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting", "lastTransitionTime": now().ToUnstructured(),
	})
	_ = unstructured.SetNestedSlice(d.content, conditions, "status", "conditions") // the status of a pod is a map
	return d
}
