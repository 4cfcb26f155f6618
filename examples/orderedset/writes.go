package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

type object = map[string]any

// createPod makes the claims first, so that a pod never exists without its storage.
func (c *controller) createPod(ctx context.Context, set *orderedSet, index int) error {
	pod, claims := set.newPod(index)
	for _, claim := range claims {
		if err := c.ensureClaim(ctx, claim); err != nil {
			return fmt.Errorf("create the claim %s: %w", claim.Name, err)
		}
	}
	return c.write("create", set, podResource, pod, func() (metav1.Object, error) {
		return c.core.Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	})
}

func (c *controller) ensureClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	claims := c.core.PersistentVolumeClaims(claim.Namespace)
	_, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	existing, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
	if err == nil && existing.DeletionTimestamp != nil {
		return errors.New("an older claim of that name is still being deleted")
	}
	return err
}

func (c *controller) deletePod(ctx context.Context, set *orderedSet, p *member) error {
	// The UID protects a new pod of the same name. The version protects a pod that has just been put on hold.
	only := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &p.UID, ResourceVersion: &p.ResourceVersion}}
	return c.write("delete", set, podResource, p, func() (metav1.Object, error) {
		return nil, c.core.Pods(p.Namespace).Delete(ctx, p.Name, only)
	})
}

// adopt asks the server about the set first. If the view were behind, the orphan could
// be one that the set's deletion has just freed, and adoption would get it collected.
func (c *controller) adopt(ctx context.Context, set *orderedSet, p *member) error {
	live, err := c.dynamic.Resource(setResource.GroupVersionResource()).Namespace(set.Namespace).Get(ctx, set.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("read the set before adopting %s: %w", p.Name, err)
	}
	if err != nil || live.GetUID() != set.UID || live.GetDeletionTimestamp() != nil {
		return nil // the set runs again once the view knows
	}
	others := slices.DeleteFunc(slices.Clone(p.OwnerReferences), func(r metav1.OwnerReference) bool { return r.UID == set.UID })
	return c.patchPod(ctx, "adopt", set, p, object{"ownerReferences": append(others, set.ownerReference())})
}

func (c *controller) patchPod(ctx context.Context, verb string, set *orderedSet, p *member, metadata object) error {
	return c.write(verb, set, podResource, p, func() (metav1.Object, error) {
		patch, err := guardedPatch(p, metadata, object{})
		if err != nil {
			return nil, err
		}
		return c.core.Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	})
}

func (c *controller) writeStatus(ctx context.Context, set *orderedSet, status setStatus) error {
	return c.write("write the status of", set, setResource, set, func() (metav1.Object, error) {
		patch, err := guardedPatch(set, object{}, object{"status": status})
		if err != nil {
			return nil, err
		}
		sets := c.dynamic.Resource(setResource.GroupVersionResource()).Namespace(set.Namespace)
		return sets.Patch(ctx, set.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	})
}

// guardedPatch makes a merge patch that the server refuses for a successor of the
// target, and for any state of it but the one that was seen.
func guardedPatch(target metav1.Object, metadata, body object) ([]byte, error) {
	metadata["uid"], metadata["resourceVersion"] = target.GetUID(), target.GetResourceVersion()
	body["metadata"] = metadata
	return json.Marshal(body)
}
